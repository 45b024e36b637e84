{{ config(tags=['nightly'], alias='dim customers') }}
select * from {{ ref('stg_customers') }} join {{ ref('countries') }} using country
