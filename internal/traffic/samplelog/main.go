// Command samplelog writes a week of made-up traffic as Caddy's JSON access log, for the benchmark and the
// picture in docs/report.md. The same flags always give the same requests. All addresses are for documentation.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"time"
)

type client struct {
	name, purpose, token, method string
	weight                       float64
}

var clients = []client{
	{"googlebot", "search", "Googlebot", "address", 9},
	{"gptbot", "training", "GPTBot", "address", 5},
	{"bingbot", "search", "bingbot", "address", 4.5},
	{"chatgpt-user", "assistant", "ChatGPT-User", "address", 3.5},
	{"claudebot", "training", "ClaudeBot", "address", 3},
	{"ahrefs", "seo", "AhrefsBot", "signature", 2.4},
	{"bytespider", "training", "Bytespider", "", 1.5},
	{"applebot", "search", "Applebot", "dns", 1.1},
	{"slackbot", "preview", "Slackbot", "", 0.6},
}

var (
	paths      = []string{"/", "/blog/", "/docs/install", "/robots.txt", "/pricing", "/docs/api", "/sitemap.xml", "/search", "/feed.xml", "/drafts/plan"}
	probes     = []string{"/wp-login.php", "/.env", "/pricing", "/.git/config", "/admin"}
	impostors  = []string{"203.0.113.66", "198.51.100.23", "2001:db8:bad::1", "203.0.113.140", "198.51.100.201"}
	weekStart  = time.Date(2026, 11, 2, 0, 0, 0, 0, time.UTC)
	random     = rand.New(rand.NewPCG(1, 2))
	lineFormat = `{"level":"info","ts":%.6f,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":%[2]q,` +
		`"remote_port":"51234","client_ip":%[2]q,"proto":"HTTP/2.0","method":"GET","host":"example.com","uri":%q,"headers":{` +
		`"Accept":["text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"],"Accept-Encoding":["gzip, deflate, br"],"User-Agent":[%q]},` +
		`"tls":{"resumed":false,"version":772,"cipher_suite":4865,"proto":"h2","server_name":"example.com","ech":false}},"bytes_read":0,` +
		`"user_id":"","duration":0.004183,"size":%d,"status":%d,"resp_headers":{"Server":["Caddy"],"Alt-Svc":["h3=\":443\"; ma=2592000"],` +
		`"Content-Type":["text/html; charset=utf-8"]}%s}` + "\n"
)

func main() {
	lines := flag.Int("lines", 200_000, "how many lines to write")
	distinct := flag.Bool("distinct", false, "make every line a bot's, and every other one an impostor's, each with its own path and address")
	flag.Parse()

	out := bufio.NewWriterSize(os.Stdout, 1<<16)
	for i := range *lines {
		// More requests come by day than by night.
		days := 7 * float64(i) / float64(*lines)
		days += 0.06 * math.Sin(2*math.Pi*days)
		r := newRequest(days)
		if *distinct {
			for r.bot == nil {
				r = newRequest(days)
			}
			if i%2 == 0 {
				r.reason = "impostor"
			}
			r.path, r.address = fmt.Sprint(r.path, "/", i), fmt.Sprintf("2001:db8::%x:%x", i>>16, i&0xffff)
		}
		fmt.Fprintf(out, lineFormat, float64(weekStart.Unix())+days*86400, r.address, r.path, r.userAgent, r.size, r.status, r.object())
	}
	if err := out.Flush(); err != nil {
		log.Fatal(err)
	}
}

type request struct {
	bot                      *client
	address, path, userAgent string
	status, size             int
	reason, action, rule     string
}

func newRequest(days float64) *request {
	r := &request{
		bot: pickBot(days), address: fmt.Sprint("192.0.2.", random.IntN(256)), path: pick(paths), status: 200, size: 2000 + random.IntN(60_000),
		userAgent: "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
	}
	if r.bot == nil {
		return r
	}
	r.userAgent = "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; " + r.bot.token + "/1.0)"
	fakes := 0.025
	if r.bot.name == "googlebot" {
		fakes += 0.6 * bump(days-4.95, 0.35)
	}
	switch {
	case r.bot.method == "":
		r.reason = "unverifiable"
	case random.Float64() < fakes:
		r.reason, r.address, r.path = "impostor", pick(impostors), pick(probes)
	}
	switch {
	case r.reason == "impostor":
		r.action, r.rule, r.status, r.size = "blocked", "block impostors", 403, 0
	case r.bot.name == "bytespider":
		r.action, r.rule, r.status, r.size = "blocked", "block bytespider", 403, 0
	case r.bot.purpose == "training" && r.path == "/drafts/plan":
		r.action, r.rule, r.status, r.size = "disallowed", "Disallow: /drafts/", 403, 0
	case r.bot.name == "gptbot" && days > 2.3 && days < 3.2 && random.IntN(4) == 0:
		r.action, r.rule, r.status, r.size = "limited", "limit * 10/s", 429, 0
	}
	return r
}

// pickBot returns nil for a person. One bot crawls hard on Wednesday, and another is much faked on Friday.
func pickBot(days float64) *client {
	n := 100 * random.Float64()
	for i, c := range clients {
		if c.name == "gptbot" {
			n -= 24 * bump(days-2.7, 0.35)
		}
		if c.name == "googlebot" {
			n -= 14 * bump(days-4.95, 0.3)
		}
		if n -= c.weight; n < 0 {
			return &clients[i]
		}
	}
	return nil
}

// bump is 1 at no distance, and falls off like a bell curve.
func bump(distance, width float64) float64 { return math.Exp(-distance * distance / (width * width)) }

// pick prefers the first choices.
func pick(choices []string) string {
	return choices[int(float64(len(choices))*math.Pow(random.Float64(), 2))]
}

func (r *request) object() string {
	if r.bot == nil {
		return ""
	}
	proved, status := *r.bot, "verified"
	if r.reason != "" {
		proved, status = client{}, "unverified"
	}
	if r.reason == "impostor" {
		status = "invalid"
	}
	return fmt.Sprintf(`,"web_bot_auth":{"verified":%t,"status":%q,"reason":%q,"name":%q,"agent":"","domain":"","keyid":"","operator":"",`+
		`"purpose":%q,"use":"","method":%q,"claimed":%q,"action":%q,"claimed_agent":"","claimed_purpose":%q,"detail":"","rule":%q,"refused":%t,"client":%q}`,
		r.reason == "", status, r.reason, proved.name, proved.purpose, proved.method, r.bot.name, r.action, r.bot.purpose, r.rule, r.action != "", r.address)
}
