package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// pageName is the file that visitors ask for.
const pageName = "article.html"

const robotsTxt = `User-agent: *
Disallow: /admin/
Disallow: /search
Disallow: /*?session=
Disallow: /*.pdf$
Allow: /admin/help

User-agent: CCBot
User-agent: ExampleScraper
Disallow: /
`

// crawlerRange replaces the address lists of claimedCrawlers, the catalog's bots that visitors claim.
const crawlerRange = "192.0.2.0/24"

var claimedCrawlers = []string{"googlebot", "bingbot"}

// A visitor is one kind of client. Its address is sent in X-Forwarded-For, and never dialled.
type visitor struct {
	userAgent, address, outcome string
	signs                       bool // it is one of the scenario's agents, and the other fields are unused
}

var (
	browser = visitor{
		userAgent: "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
		address:   "203.0.113.1", outcome: string(verifier.Unsigned),
	}
	phone = visitor{
		userAgent: "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.6 Mobile/15E148 Safari/604.1",
		address:   "203.0.113.2", outcome: string(verifier.Unsigned),
	}
	googlebot = visitor{userAgent: "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)", address: "192.0.2.1", outcome: verified}
	bingbot   = visitor{userAgent: "Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)", address: "192.0.2.2", outcome: verified}
	fake      = visitor{userAgent: googlebot.userAgent, address: "198.51.100.1", outcome: string(reason.Impostor)}
	signer    = visitor{signs: true}
)

// mix returns 100 visitors, in the same shuffled order on every run.
func mix() []visitor {
	times := func(n int, v visitor) []visitor { return slices.Repeat([]visitor{v}, n) }
	all := slices.Concat(times(45, browser), times(40, phone), times(7, googlebot), times(3, bingbot), times(3, signer), times(2, fake))
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

func (t *traffic) nextVisit() request {
	v := t.visitors[t.visited%len(t.visitors)]
	t.visited++
	if v.signs {
		return t.next(signValidly, verified, nil)
	}
	r := v.request()
	if t.nginx {
		r.statuses[baseline] = http.StatusOK
	}
	return r
}

func (v visitor) request() request {
	r := testbot.Must(http.NewRequestWithContext(context.Background(), http.MethodGet, "//"+siteHost+"/"+pageName, nil))
	r.Header = http.Header{
		"User-Agent": {v.userAgent}, "X-Forwarded-For": {v.address}, "Accept-Encoding": {"gzip, deflate, br"},
		"Accept": {"text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}, "Accept-Language": {"en-US,en;q=0.9"},
	}
	statuses := [roles]int{bare: http.StatusOK, baseline: http.StatusUnauthorized, plugin: http.StatusOK}
	if v == fake {
		statuses[plugin] = http.StatusForbidden
	}
	return request{head: r, outcome: v.outcome, statuses: statuses}
}
