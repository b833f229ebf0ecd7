package webbotauth

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/caddy-web-bot-auth/webbotauth/internal/claims"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/memo"
	"github.com/caddy-web-bot-auth/webbotauth/internal/status"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

const metricPrefix = "caddy_web_bot_auth_"

// stats are the counts behind the metrics and the admin API. They outlive a reload. A name in a
// label is always one from the config or the catalog, so no client can add a value.
type stats struct {
	verdicts, verified, actions, fetches *prometheus.CounterVec
	unsigned                             prometheus.Counter // one of verdicts, kept at hand
	duration                             prometheus.Histogram
	unlisted                             claims.Counter
	failures                             status.Failures
	outcomes                             *memo.Memo[outcomeKey, *outcome]
}

// outcome is a verdict with its counters. A bot's requests mostly get the same verdict, so they
// share one outcome, which saves each of them a copy and the search for those counters.
type outcome struct {
	verdict verifier.Verdict
	// The counters are found when they are first needed, so that a verdict which a later handler
	// replaces leaves no series behind.
	find               sync.Once
	requests, verified prometheus.Counter
}

type outcomeKey struct {
	claim  string
	reason reason.Reason
}

// maxSharedText bounds the memory of the shared outcomes, whose text may come from requests.
const maxSharedText = 512

func (s *stats) outcomeOf(v *verifier.Verdict) *outcome {
	key := outcomeKey{cmp.Or(v.Claim.Agent, v.Claim.Token, v.Claim.Name), v.Reason}
	if known := s.outcomes.Get(key); known != nil && known.verdict == *v {
		return known
	}
	o := &outcome{verdict: *v}
	if len(v.Detail)+len(v.Claim.Agent) <= maxSharedText {
		s.outcomes.Put(key, o)
	}
	return o
}

// count adds a request to the outcome's counters.
func (s *stats) count(o *outcome) {
	o.find.Do(func() {
		v := &o.verdict
		if !v.Verified() {
			o.requests = s.verdicts.WithLabelValues(v.Claim.Name, string(v.Status()), string(v.Reason))
			return
		}
		// A signer without a name may claim any bot in its User-Agent, and is not verified as that bot.
		o.requests, o.verified = s.verdicts.WithLabelValues(v.Name, string(verifier.Verified), ""), s.verified.WithLabelValues(v.Name, string(v.Method))
	})
	o.requests.Inc()
	if o.verified != nil {
		o.verified.Inc()
	}
}

func newStats() *stats {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, labels)
	}
	s := &stats{
		outcomes: memo.New[outcomeKey, *outcome](4096),
		verdicts: counter("verdicts_total", "Requests by verdict. For one that is not verified, name is the known bot that it claimed to be.", "name", "status", "reason"),
		verified: counter("verified_total", "Verified requests, by the proof that they offered.", "name", "method"),
		actions:  counter("actions_total", "Requests that block, robots or limit objected to. Under observe they were not refused.", "name", "action", "refused"),
		fetches:  counter("fetches_total", "Fetches of key sets, registries, address lists and robots.txt.", "outcome"),
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    metricPrefix + "verification_duration_seconds",
			Help:    "Time to verify a signed request, with any wait for keys, the body or the replay store.",
			Buckets: prometheus.ExponentialBuckets(5e-6, 4, 11),
		}),
	}
	s.unsigned = s.verdicts.WithLabelValues("", string(verifier.Unsigned), "")
	return s
}

// record counts a request once, when it has been answered.
func (s *stats) record(r *http.Request, res *result) {
	v := res.verdict
	if action := res.decision.Action; action != "" {
		s.actions.WithLabelValues(v.Claim.Name, string(action), strconv.FormatBool(res.decision.Status != 0)).Inc()
	}
	if v == unsigned {
		s.unsigned.Inc()
		return
	}
	s.count(res.outcome)
	if res.took > 0 {
		s.duration.Observe(res.took.Seconds())
	}
	if v.Reason == reason.UnknownAgent {
		s.unlisted.Add(v.Claim.Agent)
	}
	if v.Reason != "" && v.Claim.Name != "" {
		s.failures.Add(v.Claim.Name, v.Reason, time.Now(), func() status.Failure {
			_, target, _ := res.handler.verifier.Target(r)
			return status.Failure{
				Detail: v.Detail, Client: res.handler.verifier.ClientAddr(r), Host: res.handler.hostOf(r), Path: (&httpsig.Message{Target: target}).Path(),
			}
		})
	}
}

func (s *stats) recordFetch(outcome string) { s.fetches.WithLabelValues(outcome).Inc() }

// counts reads the counters for the admin API.
func (s *stats) counts() status.Counts {
	return status.Counts{
		Verdicts: countsByName(s.verdicts, func(labels prometheus.Labels) string { return cmp.Or(labels["reason"], labels["status"]) }),
		Methods:  countsByName(s.verified, func(labels prometheus.Labels) string { return labels["method"] }),
		Actions: countsByName(s.actions, func(labels prometheus.Labels) string {
			if labels["refused"] == "false" {
				return "would_be_" + labels["action"]
			}
			return labels["action"]
		}),
	}
}

// countsByName groups a counter's series by their name label, and then by key.
func countsByName(counter *prometheus.CounterVec, key func(prometheus.Labels) string) map[string]status.Tally {
	metrics := make(chan prometheus.Metric)
	go func() {
		counter.Collect(metrics)
		close(metrics)
	}()
	counts := map[string]status.Tally{}
	for metric := range metrics {
		var sample dto.Metric
		_ = metric.Write(&sample) // a counter has no errors
		labels := prometheus.Labels{}
		for _, pair := range sample.GetLabel() {
			labels[pair.GetName()] = pair.GetValue()
		}
		name := labels["name"]
		if counts[name] == nil {
			counts[name] = status.Tally{}
		}
		counts[name][key(labels)] += uint64(sample.GetCounter().GetValue())
	}
	return counts
}

// registerMetrics is needed on each load, as each has a new registry.
func (k *Keystore) registerMetrics(registry *prometheus.Registry) (err error) {
	s := k.process.stats
	for _, collector := range []prometheus.Collector{s.verdicts, s.verified, s.actions, s.fetches, s.duration, gauges{k.store}} {
		err = errors.Join(err, registry.Register(collector))
	}
	return err
}

// gauges reads the store at each scrape. The store is safe to read while handlers are being provisioned.
type gauges struct{ store *verifier.Store }

func newGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(metricPrefix+name, help, labels, nil)
}

var (
	cachedGauge  = newGauge("cached_key_sets", "Key sets in the cache.", "source")
	failingGauge = newGauge("source_failing", "1 while keys, a list or a file cannot be fetched or read. While usable is true, the last good copy stands in.", "name", "source", "usable")
	noncesGauge  = newGauge("nonces", "Nonces held in memory.")
	shareGauge   = newGauge("nonce_share_fill_ratio", "How full a bot's share of the nonces in memory is. At 1 its signatures stop verifying.", "name")
	replayGauge  = newGauge("replay_store_up", "0 if Redis could not record a nonce during this scrape, and otherwise 1.")
	bodiesGauge  = newGauge("buffered_body_bytes", "Memory held by bodies whose digest was checked.")
	tablesGauge  = newGauge("table_bytes", "Memory held by precomputed Ed25519 tables.")
)

// Describe implements [prometheus.Collector].
func (gauges) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{cachedGauge, failingGauge, noncesGauge, shareGauge, replayGauge, bodiesGauge, tablesGauge} {
		descs <- desc
	}
}

// Collect implements [prometheus.Collector].
func (g gauges) Collect(metrics chan<- prometheus.Metric) {
	send := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	keySets, failing := map[string]bool{}, map[[3]string]bool{}
	for _, source := range g.store.Sources() {
		if source.Usable && source.Agent != "" {
			keySets[source.Location] = true
		}
		if source.Err != nil {
			failing[[3]string{source.Bot, string(source.Kind), strconv.FormatBool(source.Usable)}] = true
		}
	}
	for labels := range failing {
		send(failingGauge, 1, labels[:]...)
	}
	usage := g.store.Usage()
	send(cachedGauge, float64(len(keySets)), "listed")
	send(cachedGauge, float64(usage.RegisteredKeySets), "registry")
	send(cachedGauge, float64(usage.DiscoveredKeySets), "discovered")
	send(noncesGauge, float64(usage.Nonces))
	send(bodiesGauge, float64(usage.BodyBytes))
	send(tablesGauge, float64(usage.TableBytes))
	for _, share := range status.FullestShares(usage.NonceShares) {
		send(shareGauge, share.Fill(), share.Name)
	}
	if g.store.ProbeNonceStore(context.Background()) == nil {
		send(replayGauge, 1)
	} else {
		send(replayGauge, 0)
	}
}
