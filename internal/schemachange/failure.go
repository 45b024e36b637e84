package schemachange

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// FailurePrefix and a change's id make the id of the workflow that logs its failure.
	FailurePrefix       = "tablelock/change-failed/"
	failureWorkflowType = "tablelock.ChangeFailed"
	alertActivity       = "tablelock.SendAlert"
)

// alert is the body of a webhook.
type alert struct {
	// ID is the same in every delivery of one alert.
	ID   string `json:"id"`
	Type string `json:"type"`
	// Text is the field that Slack and its like show.
	Text     string        `json:"text"`
	Workflow string        `json:"workflow"`
	Change   change.Change `json:"change"`
}

// delivery names a webhook by a hash, since its URL is often its password.
type delivery struct {
	Change string `json:"change"`
	Hook   string `json:"hook"`
}

type failureInput struct {
	Cause      *lockengine.Error `json:"cause"`
	Deliveries []delivery        `json:"deliveries,omitempty"`
}

func (s *Service) hooks(owner string) []string {
	if i := slices.IndexFunc(s.config.Workflows, func(w config.Workflow) bool { return w.Name == owner }); i >= 0 {
		return s.config.Workflows[i].Alerts
	}
	return nil
}

func (s *Service) logFailure(ctx context.Context, r *record) error {
	in := failureInput{Cause: r.Error}
	for _, hook := range s.hooks(r.Workflow) {
		in.Deliveries = append(in.Deliveries, delivery{Change: r.ID, Hook: lease.IDFor(r.ID, hook)})
	}
	// Without WorkflowExecutionErrorWhenAlreadyStarted, a second start is no error.
	_, err := s.workflows.Client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: FailurePrefix + r.ID, TaskQueue: contract.TaskQueue, WorkflowIDReusePolicy: enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
	}, failureWorkflowType, in)
	return err
}

// failureWorkflow fires each webhook by itself, so that a dead one delays no
// other, and then fails as the change did.
func failureWorkflow(ctx workflow.Context, in failureInput) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: 30 * time.Second, ScheduleToCloseTimeout: 24 * time.Hour,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 10 * time.Minute},
	})
	var sent []workflow.Future
	for _, d := range in.Deliveries {
		sent = append(sent, workflow.ExecuteActivity(ctx, alertActivity, d))
	}
	for _, delivered := range sent {
		if err := delivered.Get(ctx, nil); err != nil {
			workflow.GetLogger(ctx).Error("gave up on a webhook", "error", err)
		}
	}
	return contract.Failure(in.Cause)
}

// A redirected POST would arrive as a GET without its body, and count as delivered.
var hookClient = &http.Client{
	Timeout:       20 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func (s *Service) alert(ctx context.Context, d delivery) error {
	r, err := s.get(ctx, d.Change)
	if err != nil {
		return contract.Failure(err)
	}
	hooks := s.hooks(r.Workflow)
	i := slices.IndexFunc(hooks, func(hook string) bool { return lease.IDFor(r.ID, hook) == d.Hook })
	if i < 0 {
		return nil // It has been taken out of the configuration.
	}
	a := alert{
		ID: lease.IDFor("alert", r.ID, r.SubmittedAt.UTC().String()), Type: "change.failed", Workflow: r.Workflow,
		Text: fmt.Sprintf("%s: the change “%s” failed: %s", r.Workflow, r.Label, r.Error.Message),
	}
	if a.Change, err = s.view(ctx, r); err != nil {
		return err
	}
	a.Change.Statements = nil
	if err := post(ctx, hooks[i], a); err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err // without the URL
		}
		return fmt.Errorf("webhook %d of the workflow %s: %w", i+1, r.Workflow, err)
	}
	return nil
}

func post(ctx context.Context, hook string, a alert) error {
	body, err := json.Marshal(a)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, hook, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", a.ID)
	resp, err := hookClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered with status %d", resp.StatusCode)
	}
	return nil
}
