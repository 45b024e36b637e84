package inspect

import (
	"context"
	"fmt"
	"net"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/clickhouse"
)

// route leads straight to one replica. Asking each that way takes a third of the
// processor time that clusterAllReplicas does, and a release asks many times.
type route struct {
	Location
	account *clickhouse.Account
}

// directRoutes returns one for every member of the cluster, or none.
func (w *Warehouse) directRoutes(ctx context.Context) []route {
	type member struct {
		Host string `json:"host_name"`
		Port int    `json:"port"`
	}
	w.mu.Lock()
	cluster, known := w.cluster, len(w.routes)
	w.mu.Unlock()
	if cluster == "" || known == 0 {
		return nil
	}
	// The query through the cluster reports the error.
	members, _ := local[member](ctx, w, "SELECT DISTINCT host_name, port FROM system.clusters WHERE cluster = "+clickhouse.Quote(cluster))
	w.mu.Lock()
	defer w.mu.Unlock()
	var routes []route
	for _, m := range members {
		r, found := w.routes[net.JoinHostPort(m.Host, strconv.Itoa(m.Port))]
		if !found {
			return nil
		}
		routes = append(routes, r)
	}
	return routes
}

// directly runs a monitoring query over every route. One that fails is forgotten until the next Discover.
func directly[T any](ctx context.Context, w *Warehouse, routes []route, sql string) (answers []answer[T], _ error) {
	login, err := w.Login(ctx)
	if err != nil {
		return nil, err
	}
	replies := make([]nodeReply, len(routes))
	var queries errgroup.Group
	for i, r := range routes {
		queries.Go(func() (err error) {
			if replies[i], err = clickhouse.QueryRow[nodeReply](ctx, r.account, asNodeReply(sql, ""), login.Light()); err == nil && replies[i].Node != r.Node {
				err = fmt.Errorf("%s now reaches the node %s", r.account, replies[i].Node)
			}
			if err != nil {
				w.mu.Lock()
				defer w.mu.Unlock()
				delete(w.routes, r.Replica)
			}
			return err
		})
	}
	err = queries.Wait()
	for i := 0; i < len(routes) && err == nil; i++ {
		answers, err = appendAnswers(answers, routes[i].Location, replies[i])
	}
	return answers, err
}
