package testcluster

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/url"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// Database is an empty database on both replicas, for a program that has the cluster to itself.
type Database struct {
	Cluster Cluster
	// URLs are the replicas' HTTP addresses, with the database.
	URLs []string

	name        string
	reservation io.Closer
}

// Borrow finds the cluster, waits until nobody uses it, and makes a database there.
func Borrow(ctx context.Context) (*Database, error) {
	cluster, err := Find()
	if err != nil {
		return nil, err
	}
	d := &Database{Cluster: cluster, name: "run_" + strings.ToLower(rand.Text()[:12])}
	for _, address := range cluster.URLs {
		u, err := url.Parse(address)
		if err != nil {
			return nil, err
		}
		u.Path = "/" + d.name
		d.URLs = append(d.URLs, u.String())
	}
	if d.reservation, err = cluster.Reserve(true); err != nil {
		return nil, err
	}
	if err := d.onEach(ctx, "CREATE DATABASE "+d.name); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Close drops the database, and lets others use the cluster.
func (d *Database) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return errors.Join(d.onEach(ctx, "DROP DATABASE IF EXISTS "+d.name+" SYNC"), d.reservation.Close())
}

func (d *Database) onEach(ctx context.Context, sql string) error {
	for _, address := range d.Cluster.URLs {
		options, err := clickhouse.ParseDSN(address)
		if err != nil {
			return err
		}
		conn, err := clickhouse.Open(options)
		if err != nil {
			return err
		}
		if err := errors.Join(conn.Exec(ctx, sql), conn.Close()); err != nil {
			return err
		}
	}
	return nil
}
