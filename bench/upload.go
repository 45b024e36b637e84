package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/server"
)

// uploadServerVar makes this program a server that only takes uploads, so that its memory shows no other measure's.
const uploadServerVar = "TABLELOCK_BENCH_UPLOAD_SERVER"

func init() {
	if os.Getenv(uploadServerVar) != "" {
		exit(serveUploads())
	}
}

// serveUploads prints its address and a token, and serves until stdin closes.
func serveUploads() error {
	ctx, cfg := context.Background(), config.Default()
	cfg.Listen = "127.0.0.1:0"
	s, err := server.Start(ctx, server.Options{
		Config: cfg, DatabaseURL: os.Getenv("DATABASE_URL"), ClickHouseURL: os.Getenv("CLICKHOUSE_URL"), Temporal: client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS")},
	})
	if err != nil {
		return err
	}
	token, err := s.Service.Directory.Bootstrap(ctx, "bench@example.com")
	if err == nil {
		fmt.Println(s.URL, token)
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
	return errors.Join(err, s.Close())
}

// uploadFormat is a format as tablelock and ClickHouse name it, with its header and the layout of a row.
type uploadFormat struct{ name, direct, header, row string }

var uploadFormats = []uploadFormat{
	{"csv", "CSVWithNames", "id,customer,day,at,amount,ratio,country,note\n", "%d,%d,%s,%s,%.2f,%.6f,c%d,order %x\n"},
	{"jsonl", "JSONEachRow", "", `{"id":%d,"customer":%d,"day":"%s","at":"%s","amount":%.2f,"ratio":%.6f,"country":"c%d","note":"order %x"}` + "\n"},
}

// upload sends the same file through the server and straight to ClickHouse, in turns.
func (b *bench) upload(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self) // It is this program.
	cmd.Env = append(os.Environ(), uploadServerVar+"=1",
		"DATABASE_URL="+b.stack.DatabaseURL, "CLICKHOUSE_URL="+b.clickHouseURL(), "TEMPORAL_ADDRESS="+b.stack.TemporalAddress)
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	defer func() { _ = errors.Join(stdin.Close(), cmd.Wait()) }()
	var address, token string
	if _, err := fmt.Fscanln(stdout, &address, &token); err != nil {
		return fmt.Errorf("the server did not start: %w", err)
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	peak := make(chan float64, 1)
	go func() { peak <- peakMegabytes(watching, cmd.Process.Pid) }()
	for _, format := range uploadFormats {
		if err := b.compareUpload(ctx, format, address, token); err != nil {
			return err
		}
	}
	stop()
	b.atMost("upload: server's peak memory, MB", <-peak, 150)
	return nil
}

func peakMegabytes(ctx context.Context, pid int) (peak float64) {
	for process := (&bench{serverPID: pid}); ctx.Err() == nil; _ = pause(ctx, 200*time.Millisecond) {
		now, _ := process.serverMegabytes(ctx) // A missed sample counts as 0.
		peak = max(peak, now)
	}
	return peak
}

func (b *bench) compareUpload(ctx context.Context, format uploadFormat, address, token string) error {
	rows := 3_000_000
	if b.scale == quick {
		rows = 100
	}
	file, err := os.CreateTemp("", "tablelock-bench-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(format.write(file, rows), file.Close()); err != nil {
		return err
	}
	table := b.name()
	if err := b.plain.Exec(ctx, "CREATE TABLE "+table+` (id UInt64, customer UInt32, day Date, at DateTime('Europe/Berlin'), amount Decimal(12, 2), ratio Float64,
		country LowCardinality(String), note String) ENGINE = MergeTree PARTITION BY toYYYYMM(day) ORDER BY (customer, id)`); err != nil {
		return err
	}
	direct, err := url.Parse(b.clickHouseURL())
	if err != nil {
		return err
	}
	direct.Path, direct.RawQuery = "/", url.Values{
		"query": {"INSERT INTO " + table + " FORMAT " + format.direct}, "async_insert": {"0"},
		// The default tries many spellings of a time, and would flatter tablelock.
		"date_time_input_format": {"basic"},
	}.Encode()
	var times [2]samples
	for range b.rounds {
		for i, to := range []struct{ address, token string }{{direct.String(), ""}, {address + "/api/v1/uploads?format=" + format.name + "&table=" + table, token}} {
			began := time.Now()
			answer, err := postFile(ctx, to.address, to.token, file.Name())
			times[i] = append(times[i], time.Since(began))
			var stored uint64
			if err := errors.Join(err, b.plain.QueryRow(ctx, "SELECT count() FROM "+table).Scan(&stored), b.plain.Exec(ctx, "TRUNCATE "+table)); err != nil {
				return err
			}
			if stored != uint64(rows) {
				return fmt.Errorf("%d of %d rows were stored: %s", stored, rows, answer)
			}
		}
	}
	name := "upload: " + format.name
	b.atMost(name+" / direct insert", b.latency(name, times[1])/b.latency(name+", direct insert", times[0]), 2)
	return nil
}

func (f uploadFormat) write(file io.Writer, rows int) error {
	w, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1))
	fmt.Fprint(w, f.header)
	for i := range rows {
		at := time.Date(2024, 4, 1, 0, 0, i, 0, time.UTC).Format(time.DateTime)
		day, _, _ := strings.Cut(at, " ")
		fmt.Fprintf(w, f.row, i, random.IntN(1e6), day, at, 1e4*random.Float64(), random.Float64(), random.IntN(50), random.Uint32())
	}
	return w.Flush()
}

func postFile(ctx context.Context, address, token, path string) (answer []byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, file)
	if err != nil {
		return nil, err
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}
