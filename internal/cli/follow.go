package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/tablelock/tablelock/lockengine"
)

const resendTries = 5

// resend repeats a call that carries its own id while the server cannot be
// reached. The id makes that safe even if the first try did arrive.
func resend[T any](ctx context.Context, noun, id string, call func() (T, error)) (T, error) {
	result, err := backoff.Retry(ctx, func() (T, error) {
		result, err := call()
		if !errors.Is(err, lockengine.Unavailable) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithMaxTries(resendTries))
	return result, mayHaveArrived(ctx, noun, id, err)
}

// mayHaveArrived adds the way to find out to an error that leaves it open.
func mayHaveArrived(ctx context.Context, noun, id string, err error) error {
	if errors.Is(err, lockengine.Unavailable) || err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w; the %s may have arrived, and sending it again with --id %s will not run it twice", err, noun, id)
	}
	return err
}

// followPoll is how soon a new reason for waiting shows. An ending shows at once.
const followPoll = 2 * time.Second

// follow stays until a change or job has ended, through any outage. show tells
// how it stands on line, and reports whether it goes on.
func follow[T any](ctx context.Context, line *statusLine, name string, now *T, show func(*T) bool, wait func() (*T, error)) (*T, error) {
	defer line.clear()
	for goesOn := show(now); goesOn; {
		next, err := wait()
		switch {
		case ctx.Err() != nil:
			return nil, lockengine.Errorf(lockengine.Failed, "stopped waiting; %s goes on without this command", name)
		case errors.Is(err, lockengine.Unavailable):
			line.say(err.Error() + "; trying again")
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		case err != nil:
			return nil, err
		default:
			now, goesOn = next, show(next)
		}
	}
	return now, nil
}

// because is a status with its reason for waiting, if it has one.
func because[S ~string](status S, reason *lockengine.Reason) string {
	if reason == nil {
		return string(status)
	}
	return string(status) + ": " + reason.Message
}

// deadlineFlag is a time, given as one or as a duration from now.
type deadlineFlag struct{ at time.Time }

func (d *deadlineFlag) Type() string   { return "duration|time" }
func (d *deadlineFlag) String() string { return clock(d.at) }

func (d *deadlineFlag) Set(text string) (err error) {
	if after, err := time.ParseDuration(text); err == nil && after > 0 {
		d.at = time.Now().Add(after)
		return nil
	}
	if d.at, err = time.Parse(time.RFC3339, text); err != nil {
		return errors.New("give a duration such as 2h, or a time such as 2030-01-31T06:00:00Z")
	}
	return nil
}
