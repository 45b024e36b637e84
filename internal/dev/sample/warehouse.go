package sample

import "fmt"

const (
	customers = "sample_dwh.customers"
	sales     = "sample_dwh.sales"
	stock     = "sample_dwh.stock"
	orders    = "sample_lake.orders"
)

// Every load writes the same keys again, so the tables stay small however long the sample runs.
var schema = []string{
	`CREATE DATABASE IF NOT EXISTS sample_dwh`,
	`CREATE DATABASE IF NOT EXISTS sample_lake`,
	`CREATE TABLE IF NOT EXISTS sample_dwh.customers (
		source LowCardinality(String) COMMENT 'The system that the row came from', id UInt64, name String,
		country LowCardinality(String), loaded_at DateTime DEFAULT now()
	) ENGINE = ReplacingMergeTree PARTITION BY source ORDER BY (source, id) COMMENT 'One row per customer and source system'`,
	`CREATE TABLE IF NOT EXISTS sample_dwh.sales (day Date, id UInt64, customer_id UInt64, amount Decimal(12, 2) COMMENT 'Net of tax')
	ENGINE = ReplacingMergeTree ORDER BY id COMMENT 'One row per order line'`,
	`CREATE TABLE IF NOT EXISTS sample_dwh.sales_daily (day Date, amount Decimal(38, 2)) ENGINE = ReplacingMergeTree ORDER BY day`,
	`CREATE MATERIALIZED VIEW IF NOT EXISTS sample_dwh.sales_to_daily TO sample_dwh.sales_daily
	AS SELECT day, sum(amount) AS amount FROM sample_dwh.sales GROUP BY day`,
	`CREATE TABLE IF NOT EXISTS sample_dwh.stock (sku UInt32, on_hand Int32) ENGINE = ReplacingMergeTree ORDER BY sku`,
	`CREATE TABLE IF NOT EXISTS sample_lake.orders (id UInt64, payload String) ENGINE = ReplacingMergeTree ORDER BY id`,
}

// slowly selects from 500 rows a second, and sleeps rather than computes.
func slowly(columns string, seconds int) string {
	return fmt.Sprintf("SELECT %s\nFROM numbers(%d) WHERE NOT ignore(sleepEachRow(0.002))\nSETTINGS max_block_size = 500, max_threads = 1", columns, 500*seconds)
}

func fillCustomers(source string, seconds int) string {
	return "INSERT INTO sample_dwh.customers (source, id, name, country)\n" +
		slowly(fmt.Sprintf("'%s', number, concat('Customer ', toString(number)), ['DE', 'FR', 'JP', 'US'][number %% 4 + 1]", source), seconds)
}

func fillSales(seconds int) string {
	return "INSERT INTO sample_dwh.sales (day, id, customer_id, amount)\n" +
		slowly("today() - number % 30, number, number % 4000, number % 9000 / 100", seconds)
}

func fillStock(seconds int) string {
	return "INSERT INTO sample_dwh.stock (sku, on_hand)\n" + slowly("number, toInt32(number % 200) - 10", seconds)
}

func fillOrders(seconds int) string {
	return "INSERT INTO sample_lake.orders (id, payload)\n" + slowly("number, hex(number)", seconds)
}

// study stands for work whose rows go nowhere.
func study(seconds int) string { return slowly("count()", seconds) }
