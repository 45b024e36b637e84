{{ config(materialized='incremental', unique_key='id', tags=['nightly', 'hourly'], meta={'pii': true}) }}
select * from {{ ref('stg_orders') }} join {{ ref('customers') }} using customer
