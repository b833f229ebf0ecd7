package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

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

// series are the samples of one counter or gauge.
type series []*dto.Metric

// metric reads one of the plugin's metrics.
func (s *server) metric(ctx context.Context, name string) (series, error) {
	text, err := s.get(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	return families["caddy_web_bot_auth_"+name].GetMetric(), err
}

// sum adds up the samples that have a label with each of these values.
func (s series) sum(values ...string) (total int) {
	for _, sample := range s {
		lacks := func(value string) bool {
			return !slices.ContainsFunc(sample.GetLabel(), func(label *dto.LabelPair) bool { return label.GetValue() == value })
		}
		if !slices.ContainsFunc(values, lacks) {
			total += int(sample.GetCounter().GetValue() + sample.GetGauge().GetValue())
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

// expect runs work, and fails unless the plugin counted the outcome of each of these requests.
func (s *server) expect(ctx context.Context, requests []request, work func() error) error {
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
	outcomes := map[string]int{}
	for _, r := range requests {
		outcomes[r.outcome]++
	}
	for outcome, want := range outcomes {
		if got := after.sum(outcome) - before.sum(outcome); got != want {
			return fmt.Errorf("%d of %d requests were %s; the counters are %.1000s", got, want, outcome, fmt.Sprint(after))
		}
	}
	return nil
}

func (s *server) tableBytes(ctx context.Context) (int, error) {
	held, err := s.metric(ctx, "table_bytes")
	return held.sum(), err
}
