package webbotauth

import (
	"errors"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/caddy-web-bot-auth/webbotauth/internal/claims"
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
}

func newStats() *stats {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, labels)
	}
	s := &stats{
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
func (s *stats) record(res *result) {
	v := res.verdict
	if action := res.decision.Action; action != "" {
		s.actions.WithLabelValues(v.Claim.Name, string(action), strconv.FormatBool(res.decision.Status != 0)).Inc()
	}
	if v == unsigned {
		s.unsigned.Inc()
		return
	}
	s.verdicts.WithLabelValues(v.Claim.Name, string(v.Status()), string(v.Reason)).Inc()
	if v.Verified() {
		s.verified.WithLabelValues(v.Name, string(v.Method)).Inc()
	}
	if res.took > 0 {
		s.duration.Observe(res.took.Seconds())
	}
	if v.Reason == reason.UnknownAgent {
		s.unlisted.Add(v.Claim.Agent)
	}
}

func (s *stats) recordFetch(outcome string) { s.fetches.WithLabelValues(outcome).Inc() }

// verdictsByName counts each name's requests by reason, or as "verified".
func (s *stats) verdictsByName() map[string]map[string]uint64 {
	metrics := make(chan prometheus.Metric)
	go func() {
		s.verdicts.Collect(metrics)
		close(metrics)
	}()
	counts := map[string]map[string]uint64{}
	for metric := range metrics {
		var sample dto.Metric
		_ = metric.Write(&sample) // a counter has no errors
		labels := map[string]string{}
		for _, pair := range sample.GetLabel() {
			labels[pair.GetName()] = pair.GetValue()
		}
		name, outcome := labels["name"], labels["reason"]
		if outcome == "" {
			outcome = labels["status"]
		}
		if counts[name] == nil {
			counts[name] = map[string]uint64{}
		}
		counts[name][outcome] = uint64(sample.GetCounter().GetValue())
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
	failingGauge = newGauge("source_failing", "1 while a bot's keys or addresses cannot be fetched or read. It is refused once usable is false.", "name", "source", "usable")
	noncesGauge  = newGauge("nonces", "Nonces held in memory.")
	shareGauge   = newGauge("nonce_share_fill_ratio", "How full a bot's share of the nonces in memory is. At 1 its signatures stop verifying.", "name")
	bodiesGauge  = newGauge("buffered_body_bytes", "Memory held by bodies whose digest was checked.")
	tablesGauge  = newGauge("table_bytes", "Memory held by precomputed Ed25519 tables.")
)

// Describe implements [prometheus.Collector].
func (gauges) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{cachedGauge, failingGauge, noncesGauge, shareGauge, bodiesGauge, tablesGauge} {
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
	for name, ratio := range fullestShares(usage.NonceShares) {
		send(shareGauge, ratio, name)
	}
}

// fullestShares folds the agents that have no name into two labels, which no name can equal.
func fullestShares(shares []verifier.NonceShare) map[string]float64 {
	ratios := map[string]float64{}
	for _, share := range shares {
		name := share.Bot
		switch {
		case share.Agent != "":
			name = "(registry)"
		case name == "":
			name = "(discovered)"
		}
		ratios[name] = max(ratios[name], float64(share.Held)/float64(max(share.Limit, share.Held)))
	}
	return ratios
}
