-- What dbt-clickhouse 1.10.1 wrote, from the query log, without blank lines: a first run, two more, and a full refresh.
-- The models are a table, a view, and incrementals of the strategies delete+insert, legacy, append and insert_overwrite.
CREATE TABLE IF NOT EXISTS `__dbt_exchange_test_0_3e35bfa6034d11f2b14e02fc00000001` (test String) ENGINE MergeTree() ORDER BY tuple()
;
CREATE TABLE IF NOT EXISTS `__dbt_exchange_test_1_3e35bfa6034d11f2b14e02fc00000001` (test String) ENGINE MergeTree() ORDER BY tuple()
;
EXCHANGE TABLES __dbt_exchange_test_0_3e35bfa6034d11f2b14e02fc00000001 AND __dbt_exchange_test_1_3e35bfa6034d11f2b14e02fc00000001
;
DROP TABLE IF EXISTS __dbt_exchange_test_0_3e35bfa6034d11f2b14e02fc00000001
;
DROP TABLE IF EXISTS __dbt_exchange_test_1_3e35bfa6034d11f2b14e02fc00000001
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
create table `shop_db`.`orders`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select number as k, number % 3 as day from numbers(100)
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
insert into `shop_db`.`orders`
("k", "day")
select number as k, number % 3 as day from numbers(100)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
create table `shop_db`.`daily`
engine = MergeTree()
order by (k)
partition by (day)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`orders`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
create table `shop_db`.`latest`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`orders`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
insert into `shop_db`.`daily`
("k", "day")
select * from `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
insert into `shop_db`.`latest`
("k", "day")
select * from `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
create table `shop_db`.`appended`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`latest`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
create table `shop_db`.`merged`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`latest`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.recent"} */
create or replace view `shop_db`.`recent`
as (
select * from `shop_db`.`latest` where k > 5
)
-- end_of_sql
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
insert into `shop_db`.`merged`
("k", "day")
select * from `shop_db`.`latest`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
insert into `shop_db`.`appended`
("k", "day")
select * from `shop_db`.`latest`
;
CREATE TABLE IF NOT EXISTS `__dbt_exchange_test_0_553a5018034d11f2903f02fc00000001` (test String) ENGINE MergeTree() ORDER BY tuple()
;
CREATE TABLE IF NOT EXISTS `__dbt_exchange_test_1_553a5018034d11f2903f02fc00000001` (test String) ENGINE MergeTree() ORDER BY tuple()
;
EXCHANGE TABLES __dbt_exchange_test_0_553a5018034d11f2903f02fc00000001 AND __dbt_exchange_test_1_553a5018034d11f2903f02fc00000001
;
DROP TABLE IF EXISTS __dbt_exchange_test_0_553a5018034d11f2903f02fc00000001
;
DROP TABLE IF EXISTS __dbt_exchange_test_1_553a5018034d11f2903f02fc00000001
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
create table `shop_db`.`orders__dbt_backup`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select number as k, number % 3 as day from numbers(100)
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
insert into `shop_db`.`orders__dbt_backup`
("k", "day")
select number as k, number % 3 as day from numbers(100)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
EXCHANGE TABLES `shop_db`.`orders__dbt_backup` AND `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
drop table if exists `shop_db`.`orders__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
drop table if exists `shop_db`.`daily__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
drop table if exists `shop_db`.`latest__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
create table `shop_db`.`daily__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
engine = MergeTree()
order by (k)
partition by (day)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`orders`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
create table `shop_db`.`latest__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`orders`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
insert into `shop_db`.`daily__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
("k", "day")
select * from `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
insert into `shop_db`.`latest__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
("k", "day")
select * from `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
delete from `shop_db`.`latest` where (k) in (select k
from `shop_db`.`latest__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
alter table `shop_db`.`daily`
replace partition id '0'
from `shop_db`.`daily__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`,
replace partition id '1'
from `shop_db`.`daily__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`,
replace partition id '2'
from `shop_db`.`daily__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
settings allow_replace_partition_from_empty_source = 1
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
drop table if exists `shop_db`.`daily__dbt_distributed_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
insert into `shop_db`.`latest` select "k", "day" from `shop_db`.`latest__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
drop table if exists `shop_db`.`latest__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
drop table if exists `shop_db`.`daily__dbt_new_data_b3dba876_1b21_4cec_afa7_daec45ee0f3a`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
drop table if exists `shop_db`.`latest__dbt_distributed_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
create table `shop_db`.`merged__dbt_new_data`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`latest`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
insert into `shop_db`.`appended`
("k", "day")
select * from `shop_db`.`latest`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
insert into `shop_db`.`merged__dbt_new_data`
("k", "day")
select * from `shop_db`.`latest`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
create table `shop_db`.`merged__dbt_tmp`
as `shop_db`.`merged__dbt_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.recent"} */
create or replace view `shop_db`.`recent`
as (
select * from `shop_db`.`latest` where k > 5
)
-- end_of_sql
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
insert into `shop_db`.`merged__dbt_tmp` ("k", "day")
select "k", "day"
from `shop_db`.`merged`
where (k) not in (
select k
from `shop_db`.`merged__dbt_new_data`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
insert into `shop_db`.`merged__dbt_tmp` ("k", "day")
select "k", "day"
from `shop_db`.`merged__dbt_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
rename table `shop_db`.`merged__dbt_tmp` to `shop_db`.`merged__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
EXCHANGE TABLES `shop_db`.`merged__dbt_backup` AND `shop_db`.`merged`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_backup`
;
CREATE TABLE IF NOT EXISTS `__dbt_exchange_test_0_6a58e504034d11f2bf2702fc00000001` (test String) ENGINE MergeTree() ORDER BY tuple()
;
CREATE TABLE IF NOT EXISTS `__dbt_exchange_test_1_6a58e504034d11f2bf2702fc00000001` (test String) ENGINE MergeTree() ORDER BY tuple()
;
EXCHANGE TABLES __dbt_exchange_test_0_6a58e504034d11f2bf2702fc00000001 AND __dbt_exchange_test_1_6a58e504034d11f2bf2702fc00000001
;
DROP TABLE IF EXISTS __dbt_exchange_test_0_6a58e504034d11f2bf2702fc00000001
;
DROP TABLE IF EXISTS __dbt_exchange_test_1_6a58e504034d11f2bf2702fc00000001
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
create table `shop_db`.`orders__dbt_backup`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select number as k, number % 3 as day from numbers(100)
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
insert into `shop_db`.`orders__dbt_backup`
("k", "day")
select number as k, number % 3 as day from numbers(100)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
EXCHANGE TABLES `shop_db`.`orders__dbt_backup` AND `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
drop table if exists `shop_db`.`orders__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
drop table if exists `shop_db`.`daily__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
create table `shop_db`.`daily__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
engine = MergeTree()
order by (k)
partition by (day)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`orders`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
drop table if exists `shop_db`.`latest__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
create table `shop_db`.`latest__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`orders`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
insert into `shop_db`.`latest__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
("k", "day")
select * from `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
insert into `shop_db`.`daily__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
("k", "day")
select * from `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
delete from `shop_db`.`latest` where (k) in (select k
from `shop_db`.`latest__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
alter table `shop_db`.`daily`
replace partition id '0'
from `shop_db`.`daily__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`,
replace partition id '1'
from `shop_db`.`daily__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`,
replace partition id '2'
from `shop_db`.`daily__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
settings allow_replace_partition_from_empty_source = 1
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
drop table if exists `shop_db`.`daily__dbt_distributed_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
drop table if exists `shop_db`.`daily__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
insert into `shop_db`.`latest` select "k", "day" from `shop_db`.`latest__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
drop table if exists `shop_db`.`latest__dbt_new_data_d08f931f_a965_46fb_97bc_3239698213cd`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
drop table if exists `shop_db`.`latest__dbt_distributed_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
insert into `shop_db`.`appended`
("k", "day")
select * from `shop_db`.`latest`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
create table `shop_db`.`merged__dbt_new_data`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`latest`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
insert into `shop_db`.`merged__dbt_new_data`
("k", "day")
select * from `shop_db`.`latest`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.recent"} */
create or replace view `shop_db`.`recent`
as (
select * from `shop_db`.`latest` where k > 5
)
-- end_of_sql
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
create table `shop_db`.`merged__dbt_tmp`
as `shop_db`.`merged__dbt_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
insert into `shop_db`.`merged__dbt_tmp` ("k", "day")
select "k", "day"
from `shop_db`.`merged`
where (k) not in (
select k
from `shop_db`.`merged__dbt_new_data`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
insert into `shop_db`.`merged__dbt_tmp` ("k", "day")
select "k", "day"
from `shop_db`.`merged__dbt_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_new_data`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
rename table `shop_db`.`merged__dbt_tmp` to `shop_db`.`merged__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
EXCHANGE TABLES `shop_db`.`merged__dbt_backup` AND `shop_db`.`merged`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_backup`
;
CREATE TABLE IF NOT EXISTS `__dbt_exchange_test_0_7e698c42034d11f2bdac02fc00000001` (test String) ENGINE MergeTree() ORDER BY tuple()
;
CREATE TABLE IF NOT EXISTS `__dbt_exchange_test_1_7e698c42034d11f2bdac02fc00000001` (test String) ENGINE MergeTree() ORDER BY tuple()
;
EXCHANGE TABLES __dbt_exchange_test_0_7e698c42034d11f2bdac02fc00000001 AND __dbt_exchange_test_1_7e698c42034d11f2bdac02fc00000001
;
DROP TABLE IF EXISTS __dbt_exchange_test_0_7e698c42034d11f2bdac02fc00000001
;
DROP TABLE IF EXISTS __dbt_exchange_test_1_7e698c42034d11f2bdac02fc00000001
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
create table `shop_db`.`orders__dbt_backup`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select number as k, number % 3 as day from numbers(100)
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
insert into `shop_db`.`orders__dbt_backup`
("k", "day")
select number as k, number % 3 as day from numbers(100)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
EXCHANGE TABLES `shop_db`.`orders__dbt_backup` AND `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.orders"} */
drop table if exists `shop_db`.`orders__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
create table `shop_db`.`latest__dbt_tmp`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`orders`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
create table `shop_db`.`daily__dbt_tmp`
engine = MergeTree()
order by (k)
partition by (day)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`orders`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
insert into `shop_db`.`latest__dbt_tmp`
("k", "day")
select * from `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
insert into `shop_db`.`daily__dbt_tmp`
("k", "day")
select * from `shop_db`.`orders`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
drop table if exists `shop_db`.`latest__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
drop table if exists `shop_db`.`daily__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
rename table `shop_db`.`latest__dbt_tmp` to `shop_db`.`latest__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
EXCHANGE TABLES `shop_db`.`latest__dbt_backup` AND `shop_db`.`latest`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
rename table `shop_db`.`daily__dbt_tmp` to `shop_db`.`daily__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
EXCHANGE TABLES `shop_db`.`daily__dbt_backup` AND `shop_db`.`daily`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.latest"} */
drop table if exists `shop_db`.`latest__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.daily"} */
drop table if exists `shop_db`.`daily__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
create table `shop_db`.`appended__dbt_tmp`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`latest`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
create table `shop_db`.`merged__dbt_tmp`
engine = MergeTree()
order by (k)
-- end_of_sql
SETTINGS replicated_deduplication_window='0'
empty
as (
select * from `shop_db`.`latest`
)
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
insert into `shop_db`.`appended__dbt_tmp`
("k", "day")
select * from `shop_db`.`latest`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
insert into `shop_db`.`merged__dbt_tmp`
("k", "day")
select * from `shop_db`.`latest`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
drop table if exists `shop_db`.`appended__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
rename table `shop_db`.`appended__dbt_tmp` to `shop_db`.`appended__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
rename table `shop_db`.`merged__dbt_tmp` to `shop_db`.`merged__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.recent"} */
create or replace view `shop_db`.`recent`
as (
select * from `shop_db`.`latest` where k > 5
)
-- end_of_sql
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
EXCHANGE TABLES `shop_db`.`appended__dbt_backup` AND `shop_db`.`appended`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
EXCHANGE TABLES `shop_db`.`merged__dbt_backup` AND `shop_db`.`merged`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.appended"} */
drop table if exists `shop_db`.`appended__dbt_backup`
;
/* {"app": "dbt", "dbt_version": "1.11.7", "profile_name": "shop", "target_name": "t", "node_id": "model.shop.merged"} */
drop table if exists `shop_db`.`merged__dbt_backup`
;
