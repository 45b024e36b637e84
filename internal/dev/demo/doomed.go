package demo

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
)

// startAndKill runs a job's first attempt in a worker process of its own, and
// kills that with SIGKILL after the cue. Temporal then retries the step here.
func (t *trial) startAndKill(j job, after cue) cue {
	return func(ctx context.Context) error {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		cmd := exec.Command(self, t.workerArgs...)
		cmd.Stderr = os.Stderr
		stdin, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return err
		}
		spec := t.spec
		spec.Doomed = true
		err = json.NewEncoder(stdin).Encode(spec)
		if err == nil {
			t.stage.asked(j.name, 1)
			// A retry can be handed to the dead worker's last poll, and so needs spares.
			err = inOrder(ctx, t.submit(5, j), after)
		}
		err = errors.Join(err, cmd.Process.Kill())
		_ = cmd.Wait() // it reports the kill
		if err != nil {
			return err
		}
		t.stage.killed(j.name)
		return t.hireWorker(ctx)
	}
}

// Worker is the process that the demo kills. It reads its orders from stdin,
// and runs until that ends, so that it cannot outlive the demo.
func Worker(ctx context.Context, stdin io.Reader) error {
	w := &etlWorker{stage: newStage()}
	if err := json.NewDecoder(stdin).Decode(&w.trialSpec); err != nil {
		return err
	}
	temporal, err := dial(ctx, w.TemporalAddress)
	if err != nil {
		return err
	}
	if w.conn, err = openClickHouse(w.ClickHouseURL); err != nil {
		return err
	}
	if _, err := w.start(ctx, temporal); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, stdin)
	return err
}
