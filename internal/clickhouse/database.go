package clickhouse

// In returns the same account with another default database.
func (a *Account) In(database string) *Account {
	b := *a
	b.database = database
	return &b
}
