package workflows

import (
	"go.temporal.io/api/failure/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"

	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// NewFailureConverter makes errors.Is(err, lockengine.Busy), and errors.As to a
// *lockengine.Error, work on errors from activities and workflows. Put it in the
// Temporal client's options. It wraps next, or Temporal's default if that is nil,
// and writes the same failures.
//
// The plugin does not install it, because a running workflow in which errors.Is
// was false would take another branch on replay. [lockengine.CodeOf] works without it.
func NewFailureConverter(next converter.FailureConverter) converter.FailureConverter {
	if next == nil {
		next = temporal.GetDefaultFailureConverter()
	}
	return failureConverter{next}
}

type failureConverter struct{ next converter.FailureConverter }

func (c failureConverter) WithSerializationContext(s converter.SerializationContext) converter.FailureConverter {
	return failureConverter{converter.WithFailureConverterSerializationContext(c.next, s)}
}

func (c failureConverter) FailureToError(f *failure.Failure) error {
	err := c.next.FailureToError(f)
	if coded := contract.Coded(err); coded != nil {
		return tablelockCoded{err, coded}
	}
	return err
}

// ErrorToFailure drops the wrappers again, which Temporal records under their type's name.
func (c failureConverter) ErrorToFailure(err error) *failure.Failure {
	top := c.next.ErrorToFailure(err)
	for f := &top; *f != nil; f = &(*f).Cause {
		if (*f).GetApplicationFailureInfo().GetType() == "tablelockCoded" && (*f).Cause != nil {
			*f = (*f).Cause
		}
	}
	return top
}

// tablelockCoded is Temporal's error, and also matches the one that was sent.
type tablelockCoded struct {
	error
	sent *lockengine.Error
}

func (e tablelockCoded) Unwrap() error        { return e.error }
func (e tablelockCoded) Is(target error) bool { return target == e.sent.Code }

func (e tablelockCoded) As(target any) bool {
	coded, ok := target.(**lockengine.Error)
	if ok {
		*coded = e.sent
	}
	return ok
}
