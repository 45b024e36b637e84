package change

import (
	"context"
	"errors"
	"slices"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/lockengine"
)

// authorize checks a person's rights to a change, and notes them in it.
func (a *applier) authorize(ctx context.Context, p auth.Principal, r *record) error {
	if a.config != nil {
		reached, err := a.reached(ctx, r.request)
		if err != nil {
			return err
		}
		for _, name := range slices.Concat(r.Tables, r.Reads, reached) {
			table, err := lockengine.ParseCanonical(name)
			if err != nil {
				return err
			}
			permission, err := p.RequireTable(a.config, table)
			if err != nil {
				return err
			}
			r.needs = union(r.needs, []auth.Permission{permission})
		}
	}
	for _, permission := range r.needs {
		if err := p.Require(permission); err != nil {
			return err
		}
	}
	return nil
}

// reached returns the tables that a change's inserts write, through views too.
func (a *applier) reached(ctx context.Context, request lockengine.Request) ([]string, error) {
	request.Locks = slices.DeleteFunc(slices.Clone(request.Locks), func(l lockengine.Lock) bool { return l.Kind != lockengine.KindFact })
	if len(request.Locks) == 0 {
		return nil, nil
	}
	resources, err := a.locks.Resolve(ctx, request)
	var tables []string
	for _, resource := range resources {
		tables = append(tables, resource.Table)
	}
	return tables, err
}

// reauthorize checks the submitter's rights as they are now.
func (a *applier) reauthorize(ctx context.Context, r *record) error {
	if r.Person == "" {
		return nil
	}
	p, err := auth.New(a.store.Pool()).Lookup(ctx, r.Person, auth.API)
	if err == nil {
		err = a.authorize(ctx, p, r)
	}
	if refusal, ok := errors.AsType[*lockengine.Error](err); ok && refusal.Code == lockengine.Forbidden {
		refusal.Message = "the change was not applied, because its submitter's rights are checked when it runs: " + refusal.Message + ", then submit it again"
	}
	return err
}

// maySee lets those who see every waiter see every change.
func maySee(p auth.Principal, r *record) error {
	if p.Can(auth.LocksView) {
		return nil
	}
	return mustOwn(p, r)
}

func mustOwn(p auth.Principal, r *record) error {
	if p.Email != r.Person {
		return lockengine.Errorf(lockengine.Forbidden, "the change %s is someone else's; ask its submitter, or someone with %s", r.ID, auth.LocksManage)
	}
	return nil
}
