// Mount serves tablelock's API and page from a program's own chi router.
//
// It reads DATABASE_URL, CLICKHOUSE_URL and Temporal's standard variables.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/tablelock/tablelock/server"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	flag.Parse()
	if err := run(*address); err != nil {
		log.Fatal(err)
	}
}

func run(address string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	locks, err := server.Start(ctx, server.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, locks.Close()) }()

	router := chi.NewRouter()
	router.Get("/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "a route of your own") })
	router.Mount("/", locks)

	web := &http.Server{Handler: router, ReadHeaderTimeout: 10 * time.Second}
	web.RegisterOnShutdown(locks.Drain)
	stopped := make(chan error, 1)
	go func() { stopped <- web.Serve(listener) }()
	log.Printf("serving at http://%s", listener.Addr())
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	case <-locks.Failed():
	}
	return web.Shutdown(context.Background())
}
