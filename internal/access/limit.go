package access

import (
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

const (
	day       = 24 * time.Hour
	maxPeriod = 366 * day
)

// limit is one checked line of the limit option.
type limit struct {
	rate rate
	who  string // tells the line from the site's others, whatever its rate
	rule string
}

// rate allows one request for each interval, and burst of them at once.
type rate struct {
	burst    int64
	interval time.Duration
}

func parseRate(text string) (rate, error) {
	count, unit, found := strings.Cut(text, "/")
	n, err := strconv.ParseInt(count, 10, 64)
	if !found || err != nil {
		return rate{}, fmt.Errorf("%q is not a rate; write one such as 10/s or 600/1m", text)
	}
	if n < 1 {
		return rate{}, fmt.Errorf("the rate %s must allow at least one request; to refuse them all, use block", text)
	}
	period, ok := parsePeriod(unit)
	if !ok {
		return rate{}, fmt.Errorf("the rate %s needs a period such as s, 10s, m, h or d, of at most %dd", text, maxPeriod/day)
	}
	if n > int64(period) {
		return rate{}, fmt.Errorf("the rate %s is more than one request a nanosecond", text)
	}
	return rate{burst: n, interval: period / time.Duration(n)}, nil
}

// parsePeriod reads a duration or a number of days. A bare unit stands for one of it.
func parsePeriod(text string) (time.Duration, bool) {
	if text != "" && text[0] >= 'a' {
		text = "1" + text
	}
	if days, found := strings.CutSuffix(text, "d"); found {
		n, err := strconv.ParseFloat(days, 64)
		if err != nil {
			return 0, false
		}
		text = fmt.Sprintf("%fh", n*day.Hours())
	}
	period, err := time.ParseDuration(text)
	return period, err == nil && period > 0 && period <= maxPeriod
}

// spend takes one request from the budget that applies, if any does.
func (r *Rules) spend(req *Request, ids []identity) Decision {
	// Of two claims, the one with the lower rate counts, so a second claim never buys a higher one.
	var l *limit
	var id *identity
	for i := range ids {
		if own := r.limitOf(&ids[i]); own != nil && (l == nil || own.rate.interval > l.rate.interval) {
			l, id = own, &ids[i]
		}
	}
	if l == nil {
		return Decision{}
	}
	var wait time.Duration
	switch v := req.Verdict; {
	case !v.Verified():
		wait = r.budgets.spendClient(clientOf(req, id, l), l.rate)
	case v.Name == "":
		wait = r.budgets.spendAgent(holder{limit: l.who, name: v.Agent}, l.rate)
	default:
		wait = r.budgets.spendNamed(v.Name, l.rate)
	}
	if wait == 0 {
		return Decision{}
	}
	seconds := (wait + time.Second - 1).Truncate(time.Second)
	return Decision{Status: http.StatusTooManyRequests, Action: Limited, Rule: l.rule, RetryAfter: seconds}
}

func (r *Rules) limitOf(id *identity) *limit {
	if e := r.limited.find(id); e != nil {
		return &r.limits[e.line]
	}
	return nil
}

// clientOf says whose budget an unproved claim spends. If the address is unknown, or may be that of
// a proxy, many clients cannot be told apart. Those that claim one name then share a budget: the limit
// still holds, and one busy bot does not starve all the others.
func clientOf(req *Request, id *identity, l *limit) holder {
	var client netip.Addr
	if req.Client != nil {
		client = req.Client()
	}
	if !client.IsValid() {
		return holder{limit: l.who, name: id.name}
	}
	h := holder{limit: l.who, network: address.Network(client).As16()}
	if address.Private(client) || req.Verdict.Reason == reason.UnknownClient {
		h.name = id.name
	}
	return h
}
