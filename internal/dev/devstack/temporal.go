package devstack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"
)

const temporalVersion = "1.7.0"

var temporalTuning = []string{
	// At the default of 20 polls a second, each hop waits about 50 ms.
	"history.transferProcessorMaxPollRPS=1000",
	"history.timerProcessorMaxPollRPS=1000",
	"history.visibilityProcessorMaxPollRPS=1000",
	// Partitions spread load over hosts, and only add forwarding on one.
	"matching.numTaskqueueReadPartitions=1",
	"matching.numTaskqueueWritePartitions=1",
	"frontend.namespaceRPS.visibility=1000",
	"frontend.rps.namespaceReplicationInducingAPIs=1000",
	"frontend.enableServerVersionCheck=false",
}

func (s *Stack) addTemporal() error {
	port, err := s.port("temporal", 7233)
	if err != nil {
		return err
	}
	uiPort, err := s.port("temporal_ui", 8233)
	if err != nil {
		return err
	}
	s.TemporalAddress, s.TemporalUIURL = address(port), "http://"+address(uiPort)
	s.Temporal = s.add(&Service{
		name:     "Temporal",
		shutdown: syscall.SIGINT,
		prepare:  func(ctx context.Context) (program, error) { return s.prepareTemporal(ctx, port, uiPort) },
		answers:  s.temporalAnswers,
	})
	return nil
}

func (s *Stack) prepareTemporal(ctx context.Context, port, uiPort int) (program, error) {
	path, err := s.findTemporal(ctx)
	if err != nil {
		return program{}, err
	}
	home := s.folder.join("temporal")
	args := []string{
		path, "server", "start-dev", "--disable-config-file", "--ip", loopback,
		"--port", strconv.Itoa(port), "--ui-port", strconv.Itoa(uiPort),
		"--db-filename", "temporal.db", "--sqlite-pragma", "journal_mode=WAL", "--log-level", "error",
	}
	for _, value := range temporalTuning {
		args = append(args, "--dynamic-config-value", value)
	}
	if s.throwaway() {
		// The workers that run Temporal's schedules and batch jobs poll in every
		// namespace, and tests make hundreds.
		args = append(args, "--sqlite-pragma", "synchronous=OFF", "--dynamic-config-value", "worker.perNamespaceWorkerCount=0")
	} else {
		args = append(args, "--sqlite-pragma", "synchronous=NORMAL")
	}
	return program{Args: args, Dir: home, Env: environ("TEMPORAL_")}, os.MkdirAll(home, 0o700)
}

// QuietLogger returns a Temporal logger that prints nothing.
func QuietLogger() log.Logger { return log.NewStructuredLogger(slog.New(slog.DiscardHandler)) }

func (s *Stack) temporalAnswers(ctx context.Context) error {
	// A refused connection would put the client into a backoff of a second.
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.TemporalAddress)
	if err != nil {
		return err
	}
	if err := conn.Close(); err != nil {
		return err
	}
	namespaces, err := client.NewNamespaceClient(client.Options{HostPort: s.TemporalAddress, Logger: QuietLogger()})
	if err != nil {
		return err
	}
	defer namespaces.Close()
	_, err = namespaces.Describe(ctx, client.DefaultNamespace)
	return err
}

func (s *Stack) findTemporal(ctx context.Context) (string, error) {
	if path := firstOnPath("temporal"); installedVersion(ctx, path).atLeast(1, 5) {
		return path, nil
	}
	dir, err := install(ctx, s.opts.Progress, "temporal-"+temporalVersion, func(in installation) error {
		if condaTool() == "" {
			return downloadTemporal(ctx, filepath.Join(in.dir, "bin"))
		}
		return in.conda(ctx, "temporalio-cli="+temporalVersion)
	})
	if err != nil {
		return "", fmt.Errorf("%w; to fix that, run: go install github.com/temporalio/cli/cmd/temporal@v%s", err, temporalVersion)
	}
	return filepath.Join(dir, "bin", "temporal"), nil
}

// downloadTemporal uses the SDK's downloader, which is reached only by starting a server.
func downloadTemporal(ctx context.Context, bin string) error {
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	server, err := testsuite.StartDevServer(ctx, testsuite.DevServerOptions{
		CachedDownload: testsuite.CachedDownload{Version: "v" + temporalVersion, DestDir: bin},
		ClientOptions:  &client.Options{Logger: QuietLogger()},
		LogLevel:       "never",
		Stdout:         io.Discard,
		Stderr:         io.Discard,
	})
	if err != nil {
		return err
	}
	server.Client().Close()
	return errors.Join(server.Stop(), os.Rename(filepath.Join(bin, "temporal-cli-v"+temporalVersion), filepath.Join(bin, "temporal")))
}
