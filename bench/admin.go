package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// get reads a path of the server's admin API.
func (s *server) get(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	resp, err := http.DefaultClient.Do(testbot.Must(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+loopback(s.admin)+path, nil)))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", path, resp.Status)
	}
	return io.ReadAll(resp.Body)
}

// series are the values of one metric, by the text of their labels.
type series map[string]int

// metric reads one of the plugin's metrics.
func (s *server) metric(ctx context.Context, name string) (series, error) {
	text, err := s.get(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	values := series{}
	for line := range strings.Lines(string(text)) {
		if sample, ok := strings.CutPrefix(line, "caddy_web_bot_auth_"+name); ok {
			labels, number, _ := strings.Cut(strings.TrimSuffix(sample, "\n"), " ")
			value, err := strconv.ParseFloat(number, 64)
			if err != nil {
				return nil, err
			}
			values[labels] = int(value)
		}
	}
	return values, nil
}

// sum adds up the series that have a label with this value.
func (s series) sum(label string) (total int) {
	for labels, value := range s {
		if strings.Contains(labels, strconv.Quote(label)) {
			total += value
		}
	}
	return total
}

func (s *server) awaitKeySets(ctx context.Context, want int) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		sets, err := s.metric(ctx, "cached_key_sets")
		if sets.sum("listed") == want {
			return nil
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			if err != nil {
				return err
			}
			return fmt.Errorf("the plugin fetched %d of %d key sets", sets.sum("listed"), want)
		}
	}
}

// expect runs work, and fails unless the plugin counted n more verdicts with this reason or status.
func (s *server) expect(ctx context.Context, n int, outcome string, work func() error) error {
	before, err := s.metric(ctx, "verdicts_total")
	if err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	after, err := s.metric(ctx, "verdicts_total")
	if err != nil {
		return err
	}
	if got := after.sum(outcome) - before.sum(outcome); got != n {
		return fmt.Errorf("%d of %d requests were %s; the counters are %.1000s", got, n, outcome, fmt.Sprint(after))
	}
	return nil
}

func (s *server) tableBytes(ctx context.Context) (int, error) {
	bytes, err := s.metric(ctx, "table_bytes")
	return bytes[""], err
}
