package webbotauth

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-web-bot-auth/webbotauth/internal/claims"
	"github.com/caddy-web-bot-auth/webbotauth/internal/directory"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

const metricPrefix = "caddy_web_bot_auth_"

// stats are the counts behind the metrics and the admin API. They outlive a reload.
type stats struct {
	mu       sync.RWMutex
	verdicts map[outcome]*atomic.Uint64
	unsigned *atomic.Uint64 // one of verdicts, kept at hand

	duration prometheus.Histogram
	fetches  *prometheus.CounterVec
	claims   claims.Counter
}

// outcome is a set of labels. The name is always one from the config, so no client can add a value.
type outcome struct {
	name   string
	status verifier.Status
	reason verifier.Reason
}

func newStats() *stats {
	s := &stats{
		verdicts: map[outcome]*atomic.Uint64{},
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    metricPrefix + "verification_duration_seconds",
			Help:    "Time to verify a signed request, with any wait for keys, the body or the replay store.",
			Buckets: prometheus.ExponentialBuckets(5e-6, 4, 11),
		}),
		fetches: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: metricPrefix + "fetches_total", Help: "Fetches of key sets and registries.",
		}, []string{"outcome"}),
	}
	s.unsigned = s.counter(outcome{status: verifier.Unsigned})
	return s
}

func (s *stats) counter(o outcome) *atomic.Uint64 {
	s.mu.RLock()
	counter := s.verdicts[o]
	s.mu.RUnlock()
	if counter != nil {
		return counter
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.verdicts[o] == nil {
		s.verdicts[o] = new(atomic.Uint64)
	}
	return s.verdicts[o]
}

func (s *stats) record(v *verifier.Verdict, took time.Duration) {
	s.counter(outcome{v.Claim.Name, v.Status(), v.Reason}).Add(1)
	s.duration.Observe(took.Seconds())
	if v.Reason == verifier.UnknownAgent {
		s.claims.Add(v.Claim.Agent)
	}
}

func (s *stats) recordFetch(outcome string) { s.fetches.WithLabelValues(outcome).Inc() }

func (s *stats) counts() map[outcome]uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	counts := make(map[outcome]uint64, len(s.verdicts))
	for o, counter := range s.verdicts {
		counts[o] = counter.Load()
	}
	return counts
}

var verdictsMetric = prometheus.NewDesc(metricPrefix+"verdicts_total",
	"Verdicts. For a request that is not verified, name is the listed bot that it claimed to be.", []string{"name", "status", "reason"}, nil)

func (s *stats) collectVerdicts(metrics chan<- prometheus.Metric) {
	for o, count := range s.counts() {
		metrics <- prometheus.MustNewConstMetric(verdictsMetric, prometheus.CounterValue, float64(count), o.name, string(o.status), string(o.reason))
	}
}

// registerMetrics is needed on each load, as each has a new registry.
func (k *Keystore) registerMetrics(registry *prometheus.Registry) (err error) {
	gauge := func(name, help string, labels prometheus.Labels, value func() int) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: metricPrefix + name, Help: help, ConstLabels: labels},
			func() float64 { return float64(value()) })
	}
	cached := func(source string, value func() int) prometheus.Collector {
		return gauge("cached_key_sets", "Key sets in the cache.", prometheus.Labels{"source": source}, value)
	}
	for _, collector := range []prometheus.Collector{
		prometheus.CollectorFunc(k.stats.collectVerdicts), k.stats.duration, k.stats.fetches,
		cached("listed", k.usableKeySets),
		cached("registry", func() int { return poolSize(k.registered) }),
		cached("discovered", func() int { return poolSize(k.discovered) }),
		gauge("nonces", "Nonces held in memory.", nil, k.nonces.memory.Len),
		gauge("buffered_body_bytes", "Memory held by bodies whose digest was checked.", nil, k.bodies.Held),
		gauge("table_bytes", "Memory held by precomputed Ed25519 tables.", nil, verifier.TableBytes),
	} {
		err = errors.Join(err, registry.Register(collector))
	}
	return err
}

func (k *Keystore) usableKeySets() (n int) {
	for _, set := range k.keySets {
		if set.Status().Usable {
			n++
		}
	}
	return n
}

func poolSize(pool *directory.Pool) int {
	if pool == nil {
		return 0
	}
	return pool.Len()
}
