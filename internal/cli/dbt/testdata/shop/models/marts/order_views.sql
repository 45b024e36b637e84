{{ config(materialized='materialized_view') }}
{{ materialization_target_table(ref('page_views')) }}
select page, 1 from {{ source('raw', 'orders') }}
