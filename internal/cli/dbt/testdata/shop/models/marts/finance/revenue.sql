{{ config(materialized='distributed_table', schema='finance') }}
select day, sum(amount) from {{ ref('orders') }} group by day
