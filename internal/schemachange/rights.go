package schemachange

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// authorizeByAreas checks a person's rights to a change, and notes in it which they need.
func (s *Service) authorizeByAreas(ctx context.Context, p access.Principal, r *record) error {
	tables, err := s.reached(ctx, r)
	if err != nil {
		return err
	}
	needs, err := p.RequireTables(s.config, names(tables)...)
	r.needs = union(r.needs, needs)
	return cmp.Or(err, authorizeAsNoted(ctx, p, r))
}

// authorizeAsNoted is for a user's worker, which does not know the areas.
func authorizeAsNoted(_ context.Context, p access.Principal, r *record) error {
	for _, permission := range r.needs {
		if err := p.Require(permission); err != nil {
			return err
		}
	}
	return nil
}

// reached returns the tables that a change names, and those that it reads or writes through them.
func (a *applier) reached(ctx context.Context, r *record) ([]lockengine.Table, error) {
	// A table that is only mentioned counts as read: the view or dictionary that names it will read it.
	reads, writes := lockengine.Read(r.Reads...), lockengine.Request{}
	for _, lock := range r.request.Locks {
		switch {
		case lock.Kind == lockengine.KindRead:
			reads.Locks = append(reads.Locks, lock)
		// A schema-change lock also follows views that get no rows from the change. SQL that sends any has a fact lock.
		case !r.request.NoViews && lock.Kind != lockengine.KindSchemaChange:
			writes.Locks = append(writes.Locks, lock)
		}
	}
	all := slices.Concat(r.Tables, r.Reads)
	for _, request := range []lockengine.Request{reads, writes} {
		if len(request.Locks) == 0 {
			continue
		}
		resources, err := a.locks.Resolve(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, resource := range resources {
			all = append(all, resource.Table)
		}
	}
	tables, err := parseAll(all)
	return slices.DeleteFunc(tables, statement.IsGenerator), err
}

func parseAll(names []string) ([]lockengine.Table, error) {
	tables := make([]lockengine.Table, len(names))
	for i, name := range names {
		var err error
		if tables[i], err = lockengine.ParseCanonical(name); err != nil {
			return nil, err
		}
	}
	return tables, nil
}

// stillDirect refuses SQL whose locks follow no table, if one of its tables was
// replaced while it waited by one that passes changes on.
func (a *applier) stillDirect(ctx context.Context, r *record) error {
	if !r.request.NoViews || len(r.Statements) == 0 || slices.Contains(r.needs, access.Admin) {
		return nil
	}
	tables, err := parseAll(r.Tables)
	if err != nil {
		return err
	}
	t, found, err := statement.Classifier{ClickHouse: a.locks.ClickHouse()}.Forwarder(ctx, tables)
	if found {
		return lockengine.Errorf(lockengine.Conflict, "while it waited, %s came to stand for another table, which it has not locked", t)
	}
	return err
}

// reauthorize checks that the submitter's rights, as they are now, cover what the change now reaches.
func (a *applier) reauthorize(ctx context.Context, r *record) error {
	if err := a.stillDirect(ctx, r); err != nil || r.Person == "" {
		return err
	}
	p, err := auth.New(a.locks.DB).Lookup(ctx, r.Person, access.API)
	if err == nil {
		err = a.authorize(ctx, p, r)
	}
	if refusal, ok := errors.AsType[*lockengine.Error](err); ok && refusal.Code == lockengine.Forbidden {
		refusal.Message = "the change was not applied, because its submitter's rights are checked when it runs: " + refusal.Message + ", then submit it again"
	}
	return err
}

// maySee lets those who see every waiter see every change.
func maySee(p access.Principal, r *record) error {
	if p.Can(access.LocksView) {
		return nil
	}
	return mustOwn(p, r)
}

func mustOwn(p access.Principal, r *record) error {
	if p.Email != r.Person {
		return lockengine.Errorf(lockengine.Forbidden, "the change %s is someone else's; ask its submitter, or someone with %s", r.ID, access.LocksManage)
	}
	return nil
}
