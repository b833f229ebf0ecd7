package traffic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rivo/uniseg"
	"golang.org/x/net/html"
	"pgregory.net/rapid"

	"github.com/caddy-web-bot-auth/webbotauth/internal/accesslog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/internal/top"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

type (
	entry   = accesslog.Entry
	verdict = accesslog.Verdict
)

const (
	signerURL   = "https://signer.example" + agents.WellKnownPath
	shopURL     = "https://shop.example" + agents.WellKnownPath
	strangerURL = "https://stranger.example" + agents.WellKnownPath
)

var (
	noon = time.Date(2026, 11, 2, 12, 0, 0, 0, time.UTC)
	bots = []verifier.Bot{
		{Name: "crawler", Operator: "acme", Purpose: "search", UserAgents: []string{"AcmeBot"}},
		{Name: "signer", Purpose: "assistant", URL: "https://signer.example"},
	}

	person     = entry{UserAgent: "Mozilla/5.0"}
	unchecked  = entry{UserAgent: "Mozilla/5.0 (compatible; acmebot/1.0)", URI: "/a?secret=1"}
	verified   = entry{URI: "/a", Verdict: verdict{Verified: true, Name: "crawler", Operator: "acme", Purpose: "search", Method: "dns"}}
	impostor   = entry{URI: "/.env", Client: "203.0.113.1", Status: 403, Verdict: verdict{Reason: "impostor", Claimed: "crawler", Action: "disallowed", Rule: "Disallow: /.", Refused: true}}
	observed   = entry{URI: "/b", Verdict: verdict{Reason: "unknown_client", Claimed: "crawler", Action: "disallowed", Rule: "Disallow: /b"}}
	required   = entry{UserAgent: "curl/8", Status: 403, Verdict: verdict{Rule: "require", Refused: true}}
	stranger   = entry{Verdict: verdict{Reason: "unknown_agent", ClaimedAgent: strangerURL}}
	discovered = entry{Verdict: verdict{Verified: true, Agent: "https://new.example/keys", Method: "signature"}}
	// The first release logged no claimed name.
	oldSuccess = entry{Verdict: verdict{Verified: true, Name: "shop", Agent: shopURL, Method: "signature", ClaimedAgent: shopURL}}
	oldFailure = entry{Verdict: verdict{Reason: "expired", ClaimedAgent: shopURL}}
	oldCatalog = entry{Verdict: verdict{Reason: "replayed", ClaimedAgent: signerURL}}
	unread     = entry{SignatureAgent: `sig1="https://Signer.example"`}

	everyKind = []entry{person, unchecked, verified, impostor, observed, required, stranger, discovered, oldFailure, oldSuccess, oldCatalog, unread}
)

func count(filter Filter, entries ...entry) *Counter {
	c := NewCounter(bots, filter)
	for _, e := range entries {
		e.Time, e.Host, e.Status, e.Size = cmp.Or(e.Time, noon), cmp.Or(e.Host, "example.com"), cmp.Or(e.Status, 200), 10
		c.Add(&e)
	}
	return c
}

func report(entries ...entry) *Report { return count(Filter{}, entries...).Report() }

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}

func render(t rapid.TB, r *Report) (text, page string) {
	var terminal, browser strings.Builder
	if err := r.WriteText(&terminal, printable); err != nil {
		t.Fatal(err)
	}
	if err := r.WriteHTML(&browser, printable); err != nil {
		t.Fatal(err)
	}
	return terminal.String(), browser.String()
}

func TestEveryKindOfRequest(t *testing.T) {
	r := report(everyKind...)
	got := map[string]Counts{}
	for _, bot := range r.Bots {
		got[bot.Name] = bot.Counts
	}
	equal(t, "bots", got, map[string]Counts{
		"crawler":                  {Requests: 4, Verified: 1, Impostors: 1, Unproved: 2, Unchecked: 1, Refused: 1, WouldRefuse: 1, Disallowed: 1, Bytes: 40},
		"shop":                     {Requests: 2, Verified: 1, Unproved: 1, Bytes: 20},
		"signer":                   {Requests: 2, Unproved: 2, Unchecked: 1, Bytes: 20},
		"https://new.example/keys": {Requests: 1, Verified: 1, Bytes: 10},
		unlistedSigners:            {Requests: 1, Unproved: 1, Bytes: 10},
	})
	equal(t, "totals", []uint64{r.Requests, r.Bytes, r.AllBots.Requests, r.Others.Refused}, []uint64{12, 120, 10, 1})

	crawler := r.Bots[0]
	equal(t, "labels", crawler.Operator+" "+crawler.Purpose, "acme search")
	equal(t, "proofs", crawler.Proofs, map[string]uint64{"dns": 1})
	equal(t, "statuses", crawler.Statuses, map[string]uint64{"200": 3, "403": 1})
	equal(t, "failures", crawler.Failures, map[string]uint64{"impostor": 1, "unknown_client": 1})
	equal(t, "paths", crawler.Paths.Items, []top.Item{{Value: "/a", Count: 2}, {Value: "/b", Count: 1}})
	equal(t, "impostors", r.Impostors.Items, []Impostor{{top.Item{Value: "203.0.113.1", Count: 1}, []string{"crawler"}}})
	equal(t, "signers", r.Signers.Items, []Signer{{top.Item{Value: strangerURL, Count: 1}, "unknown_agent"}})

	tables := map[string]string{}
	for _, table := range r.tables(textRows) {
		for _, row := range table.Rows {
			tables[table.Title] += fmt.Sprint(row.Value, row.More, ";")
		}
	}
	equal(t, "violations", tables["Violations of robots.txt"], "Disallow: /b[crawler];")
	equal(t, "refusals", tables["Refused"], "require[(other clients)];Disallow: /.[impostors];")
	equal(t, "observed", tables["Would have been refused without observe"], "Disallow: /b[crawler];")
}

func TestTheOrderOfEntriesDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		entries := rapid.SliceOf(rapid.SampledFrom(everyKind)).Draw(t, "entries")
		r := report(entries...)
		want, _ := json.Marshal(r)
		got, _ := json.Marshal(report(rapid.Permutation(entries).Draw(t, "order")...))
		var sum Counts
		for _, bot := range r.Bots {
			sum.merge(bot.Counts)
		}
		if string(got) != string(want) || sum != r.AllBots || sum.Verified+sum.Impostors+sum.Unproved != sum.Requests {
			t.Fatalf("got %s, want %s, with the sum %+v", got, want, sum)
		}
	})
}

func TestNotesSayWhatIsNotProved(t *testing.T) {
	for want, r := range map[string]*Report{
		"Nothing here is proved":       report(person, unchecked),
		"no verdict on 1 request,":     report(verified, unchecked),
		"would have refused 1 more":    report(observed),
		"sites include example.com":    count(Filter{Site: Site{host: "other.example"}}, person).Report(),
		"from before 2026-11-02 13:00": count(Filter{Since: noon.Add(time.Hour)}, person).Report(),
	} {
		if text, page := render(t, r); len(r.Notes) != 1 || !strings.Contains(text, want) || !strings.Contains(page, want) {
			t.Errorf("want %q in %q", want, r.Notes)
		}
	}
	equal(t, "notes", report(person, verified).Notes, []string{})
}

func TestSite(t *testing.T) {
	hosts := []string{"example.com", "EXAMPLE.com.:8443", "www.example.com", "a.b.example.com", "[2001:db8::1]:443", "xn--bcher-kva.example", ""}
	for text, want := range map[string][]int{
		"Example.COM": {0, 1}, "https://example.com:8443/": {1}, "example.com:443": {0}, "example.com:80": nil,
		"*.example.com": {2}, "2001:db8::1": {4}, "[2001:db8::1]:443": {4}, "bücher.example": {5},
	} {
		site, err := ParseSite(text)
		var got []int
		for i, host := range hosts {
			if site.selects(&entry{Host: host, TLS: true}) {
				got = append(got, i)
			}
		}
		equal(t, text, fmt.Sprint(got, err), fmt.Sprint(want, nil))
	}
	for _, text := range []string{"example.com/blog", "example.com:https", ":443", "a b"} {
		if _, err := ParseSite(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestSince(t *testing.T) {
	for text, hours := range map[string]float64{"12h": 12, "7D": 168, "1w1d1h": 193, "0.5d": 12, "2026-11-01": 36, "2026-11-02T12:00:00+02:00": 2} {
		got, err := ParseSince(text, noon)
		equal(t, text, fmt.Sprint(noon.Sub(got).Hours(), err), fmt.Sprint(hours, nil))
	}
	for _, text := range []string{"7", "-1d", "0s", "week", "1.2.3d", "999999999d", "01/02/2026"} {
		if _, err := ParseSince(text, noon); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}

	c := count(Filter{Since: noon})
	c.Add(&person)
	if c.Err() == nil {
		t.Error("a log without times was selected by time")
	}
	c.Add(&entry{Time: noon})
	c.Add(&entry{Time: noon.Add(-time.Second)})
	r := c.Report()
	equal(t, "counted, earlier and undated", []uint64{r.Requests, r.LeftOut.Earlier, r.LeftOut.Undated}, []uint64{1, 1, 1})
}

func TestAFloodCostsBoundedMemoryAndNoExactCount(t *testing.T) {
	const n = 60_000
	before := testenv.LiveHeap()
	c := count(Filter{})
	for i := range n {
		unique := strconv.Itoa(i) + strings.Repeat("x", 300)
		e := entry{Time: noon.Add(time.Duration(i) * time.Hour), Host: unique, URI: unique, Client: unique}
		e.Verdict = []verdict{
			{Reason: "impostor", Claimed: "crawler"},
			{Reason: "unknown_agent", ClaimedAgent: "https://" + unique},
			{Verified: true, Agent: "https://" + unique},
			{Verified: true, Name: strconv.Itoa(i % 64), Action: "disallowed", Rule: unique},
		}[i%4]
		c.Add(&e)
		if i%1000 == 0 {
			c.Add(&entry{URI: "/rare", Verdict: verdict{Verified: true, Name: "quiet"}})
		}
	}
	c.Add(&oldSuccess)
	if grown := testenv.LiveHeap() - before; grown > 40<<20 {
		t.Errorf("the counter holds %d MiB", grown>>20)
	}
	r := c.Report()
	byName := map[string]Bot{}
	for _, bot := range r.Bots {
		byName[bot.Name] = bot
	}
	equal(t, "requests", []uint64{byName["crawler"].Impostors, byName[unlistedSigners].Requests, byName["shop"].Requests}, []uint64{n / 4, n / 4, 1})
	equal(t, "a quiet bot's paths", byName["quiet"].Paths, Top[top.Item]{Items: []top.Item{{Value: "/rare", Count: n / 1000}}})
	text, page := render(t, r)
	for _, want := range []string{"Approximate", "share the row"} {
		if !strings.Contains(text, want) || !strings.Contains(page, want) || len(page) > 2<<20 {
			t.Errorf("want %q in the text, and in the page of %d bytes", want, len(page))
		}
	}
}

func TestListsShareTheirCapacity(t *testing.T) {
	c := count(Filter{})
	for i := range 2 * sharedCapacity {
		c.Add(&entry{URI: strconv.Itoa(i), Verdict: verdict{Verified: true, Name: strconv.Itoa(i % 20)}})
	}
	c.trimLists()
	if held := 20 * c.byName["0"].paths.Len(); held > sharedCapacity || c.byName["0"].paths.Exact() {
		t.Errorf("the lists hold %d paths", held)
	}
}

func TestOutsideTextStaysTextAndFits(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"<script>", `"><img src=x>`, "</title></style>", "{{.Host}}", "\x1b[2J", "\n", "\u202e", "\xff", " ", "界", strings.Repeat("界w", 60)})
	hostile := rapid.Map(rapid.SliceOfN(pieces, 0, 4), func(p []string) string { return strings.Join(p, "") })
	rapid.Check(t, func(t *rapid.T) {
		a, b := hostile.Draw(t, "a"), hostile.Draw(t, "b")
		text, page := render(t, report(
			entry{Host: a, URI: b, Verdict: verdict{Verified: true, Name: a, Operator: b, Purpose: b, Method: a, Action: "disallowed", Rule: b}},
			entry{Host: b, URI: a, Client: a, Verdict: verdict{Reason: "impostor", Claimed: b, Refused: true, Rule: a}},
			entry{Verdict: verdict{Reason: "unknown_agent", ClaimedAgent: a}},
			entry{UserAgent: a, Verdict: verdict{Reason: "malformed"}},
		))
		for line := range strings.SplitSeq(text, "\n") {
			if uniseg.StringWidth(line) > textWidth || line != printable(line) {
				t.Fatalf("the terminal gets %q", line)
			}
		}
		document, err := html.Parse(strings.NewReader(page))
		if err != nil || strings.Contains(page, "{{") || strings.ContainsAny(page, "\x1b\u202e") {
			t.Fatalf("%v in %s", err, page)
		}
		for node := range document.Descendants() {
			if node.Type == html.ElementNode && (node.Data == "script" || node.Data == "img") {
				t.Fatalf("the page has a %s element", node.Data)
			}
		}
	})
}

func TestChartsDrawEveryRequestWithinThePlot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		span := rapid.SampledFrom([]int{0, minute, hour, day, 7 * day, 400 * day, 20_000 * day}).Draw(t, "span")
		var entries []entry
		for i, offset := range rapid.SliceOfN(rapid.IntRange(0, span), 1, 200).Draw(t, "offsets") {
			e := []entry{impostor, verified, {Verdict: verdict{Verified: true, Name: strconv.Itoa(i)}}}[i%3]
			e.Time = noon.Add(time.Duration(offset) * time.Second)
			entries = append(entries, e)
		}
		for _, c := range report(entries...).charts() {
			drawn := c.Strays
			for _, b := range c.Bars {
				drawn += b.Count
				if b.X < 0 || b.X+b.Width > 100 || b.Y < -1e-9 || b.Y+b.Height > 100+1e-9 || b.Width < 0.8 {
					t.Fatalf("%+v is outside the plot, or too thin", b)
				}
			}
			if drawn != uint64(len(entries)) || len(c.XTicks) > maxTicks || len(c.XTicks) < 2 || len(c.YTicks) > 5 {
				t.Fatalf("%d of %d requests drawn, with ticks %v and %v", drawn, len(entries), c.XTicks, c.YTicks)
			}
		}
	})
}

func TestAStrayTimeDoesNotSqueezeTheCharts(t *testing.T) {
	entries := slices.Repeat([]entry{verified}, 240)
	for i := range entries {
		entries[i].Time = noon.Add(time.Duration(i) * 6 * time.Minute)
	}
	entries[0].Time, entries[1].Time = noon.AddDate(-20, 0, 0), noon.AddDate(50, 0, 0)
	c := report(entries...).charts()[0]
	equal(t, "step and strays", fmt.Sprint(c.Step, ", ", c.Strays), "15 minutes, 2")
}

func TestJSONHasItsDocumentedNames(t *testing.T) {
	text, _ := json.Marshal(report(verified))
	var got struct {
		Requests int
		Bots     []map[string]json.RawMessage
	}
	if err := json.Unmarshal(text, &got); err != nil || got.Requests != 1 || strings.Contains(string(text), "null") {
		t.Fatalf("%v in %s", err, text)
	}
	equal(t, "names", strings.Join(slices.Sorted(maps.Keys(got.Bots[0])), " "),
		"bytes disallowed failures impostors name operator paths proofs purpose refused requests rules statuses unchecked unproved verified would_refuse")
}
