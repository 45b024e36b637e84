{{ config(materialized='materialized_view') }}
select page, count() from {{ source('raw', 'clicks') }} group by page
