package devstack

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// engine is ClickHouse as a library. Its console, told to listen, serves the
// HTTP and native protocols for as long as it waits for input.
type engine struct {
	Library  string `json:"library"`
	Dir      string `json:"dir"`
	HTTPPort int    `json:"http_port"`
	TCPPort  int    `json:"tcp_port"`
}

// run serves until SIGTERM.
func (e engine) run() error {
	start, hold := filepath.Join(e.Dir, "start.sql"), filepath.Join(e.Dir, "hold.fifo")
	err := errors.Join(
		os.WriteFile(start, []byte("SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;\n"), 0o600),
		// The console forgets its log tables when it ends, and cannot make them again over their old data.
		os.RemoveAll(filepath.Join(e.Dir, "data", "data", "system")),
		os.RemoveAll(hold),
		unix.Mkfifo(hold, 0o600),
	)
	if err != nil {
		return err
	}
	// The console reads this as its second script, and so waits until it is closed.
	fifo, err := os.OpenFile(hold, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	// Without a terminal on stdin, one failed native handshake aborts the process.
	keyboard, terminal, err := pty.Open()
	if err != nil {
		return fmt.Errorf("open a pseudo-terminal: %w", err)
	}
	defer terminal.Close()
	if err := unix.Dup2(int(terminal.Fd()), 0); err != nil {
		return err
	}
	go io.Copy(io.Discard, keyboard) //nolint:errcheck // It only keeps the terminal from filling.

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	go func() {
		<-stop
		const ctrlD = "\x04"
		// If these fail, the guard's kill follows. A key typed before the
		// prompt appears is lost, so it is typed until the process ends.
		_ = fifo.Close()
		for range time.Tick(50 * time.Millisecond) {
			_, _ = keyboard.WriteString(ctrlD)
		}
	}()
	return e.console(
		"clickhouse", "--path="+filepath.Join(e.Dir, "data"), "--config-file="+filepath.Join(e.Dir, "config.xml"),
		"--listen_host="+loopback, fmt.Sprint("--tcp_port=", e.TCPPort), fmt.Sprint("--http_port=", e.HTTPPort),
		"--log-level=warning", "--interactive", "--disable_suggestion", "--history_file="+filepath.Join(e.Dir, "history"),
		"--queries-file", start, "--queries-file", hold,
	)
}
