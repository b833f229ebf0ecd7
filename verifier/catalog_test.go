package verifier_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

var updateCatalogPage = flag.Bool("update", false, "rewrite the table in docs/catalog.md")

var (
	catalogLabel    = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,63}$`)
	catalogPurposes = []string{"search", "assistant", "training", "preview", "ads", "seo", "monitor", "archive", "other"}
)

// A catalogEntry has the keys that only tests and contributors read, too.
type catalogEntry struct {
	verifier.Bot
	Example string `json:"example"`
	Note    string `json:"note"`
}

func catalogEntries(t *testing.T) (entries []catalogEntry) {
	text, err := os.ReadFile("../internal/catalog/catalog.json")
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&entries); err != nil {
		t.Fatal("catalog.json: ", err)
	}
	return entries
}

func catalogIndex() *useragent.Index[string] {
	names := map[string]string{}
	for _, bot := range verifier.Catalog() {
		for _, token := range bot.UserAgents {
			names[token] = bot.Name
		}
	}
	return useragent.NewIndex(names)
}

func TestCatalogEntriesAreValid(t *testing.T) {
	for _, e := range catalogEntries(t) {
		t.Run(e.Name, func(t *testing.T) {
			if !catalogLabel.MatchString(e.Name) || !catalogLabel.MatchString(e.Operator) {
				t.Errorf("the name and the operator must match %s", catalogLabel)
			}
			if !slices.Contains(catalogPurposes, e.Purpose) {
				t.Errorf("purpose %q is not one of %q", e.Purpose, catalogPurposes)
			}
			if len(e.KeyFiles)+len(e.ClientCerts)+len(e.Intermediary) > 0 || e.KeysURL != "" || e.Nonce != "" || e.MaxLifetime != 0 {
				t.Error("it has a key that is for a site to set")
			}
			if e.URL == "" && len(e.UserAgents) == 0 {
				t.Error("it needs a url or user_agents")
			}
			if e.ProvableByAddress() && (len(e.UserAgents) == 0 || e.Example == "") {
				t.Error("addresses and reverse_dns need user_agents and an example")
			}
			if e.OtherSenders && !e.ProvableByAddress() {
				t.Error("other_senders needs addresses or reverse_dns")
			}
			for _, token := range slices.Concat(e.UserAgents, e.RobotsTokens) {
				if err := useragent.CheckToken(token); err != nil {
					t.Error(err)
				}
			}
			if slices.ContainsFunc(e.UserAgents, useragent.IsBrowserToken) {
				t.Errorf("people's browsers send one of %q", e.UserAgents)
			}
			for _, list := range e.Addresses {
				if u, err := url.Parse(list); err != nil || u.Scheme != "https" || u.Host == "" || u.User != nil {
					t.Errorf("%q is not the https URL of a list", list)
				}
			}
			for _, suffix := range e.ReverseDNS {
				if normal, err := address.NormalSuffix(suffix); normal != suffix {
					t.Errorf("suffix %q reads as %q (error %v)", suffix, normal, err)
				}
			}
		})
	}
}

func TestCatalogIsSortedAndHasNoClash(t *testing.T) {
	owners, previous := map[string]string{}, ""
	for _, bot := range verifier.Catalog() {
		if bot.Name <= previous {
			t.Errorf("%s cannot follow %s: names are unique and sorted", bot.Name, previous)
		}
		previous = bot.Name
		var keys []string
		for _, token := range bot.UserAgents {
			keys = append(keys, useragent.Key(token))
		}
		if bot.URL != "" {
			agent, err := agents.Parse(bot.URL)
			if err != nil {
				t.Errorf("%s: %v", bot.Name, err)
			}
			keys = append(keys, agent.ID)
		}
		for _, key := range keys {
			if owner, taken := owners[key]; taken {
				t.Errorf("%s and %s both have %s", owner, bot.Name, key)
			}
			owners[key] = bot.Name
		}
	}
}

func TestCatalogReturnsACopy(t *testing.T) {
	before, _ := json.Marshal(verifier.Catalog())
	bots := verifier.Catalog()
	for _, bot := range bots {
		clear(bot.UserAgents)
		clear(bot.RobotsTokens)
		clear(bot.Addresses)
		clear(bot.ReverseDNS)
	}
	clear(bots)
	if after, _ := json.Marshal(verifier.Catalog()); !bytes.Equal(before, after) {
		t.Error("a caller changed the catalog")
	}
}

func TestCatalogExamplesClaimTheirBots(t *testing.T) {
	index := catalogIndex()
	for _, e := range catalogEntries(t) {
		var headers []string
		if e.Example != "" {
			headers = append(headers, e.Example)
		}
		for _, token := range e.UserAgents {
			headers = append(headers, "Mozilla/5.0 (compatible; "+useragent.Bare(token)+"/1.0)")
		}
		for _, header := range headers {
			if name, _ := index.Find(header); name != e.Name {
				t.Errorf("%q claims %q, want %s", header, name, e.Name)
			}
		}
	}
}

var browserHeaders = map[string]string{
	"chrome":  "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36",
	"android": "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Mobile Safari/537.36",
	"iphone":  "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/26.0 Mobile/15E148 Safari/604.1",
	"firefox": "Mozilla/5.0 (X11; Linux x86_64; rv:144.0) Gecko/20100101 Firefox/144.0",
}

func TestCatalogIsNotClaimedByBrowsersAndApps(t *testing.T) {
	index := catalogIndex()
	for _, browser := range browserHeaders {
		for _, app := range []string{
			"", " DuckDuckGo/5", " [Pinterest/iOS]", " YandexSearch/7.16", " [LinkedInApp]", " Slack/4.41", " discord/1.0", " Twitter for iPhone",
			" SogouMobileBrowser/5.22", " GSA/390.0", " (CUBOT_NOTE_S Build/1)", " (Yeti Build/1)", " (like FeedFetcher-Google)",
		} {
			if name, ok := index.Find(browser + app); ok {
				t.Errorf("%q claims %s", browser+app, name)
			}
		}
	}
}

// The table is the last thing on the page.
const catalogTableHead = "| Name | Operator | Purpose | Tokens | Proof | Impostors |\n|---|---|---|---|---|---|\n"

func TestCatalogPage(t *testing.T) {
	const path = "../docs/catalog.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(page), catalogTableHead)
	want := []byte(prose + catalogTableHead)
	for _, bot := range verifier.Catalog() {
		impostors := ""
		if bot.ProvableByAddress() && !bot.OtherSenders {
			impostors = "yes"
		}
		want = fmt.Appendf(want, "| `%s` | %s | %s | %s | %s | %s |\n", bot.Name, bot.Operator, bot.Purpose, codeSpans(bot.UserAgents), proofCell(bot), impostors)
	}
	if bytes.Equal(page, want) {
		return
	}
	if !*updateCatalogPage {
		t.Fatal("docs/catalog.md is stale; run: go test ./verifier -run Catalog -update")
	}
	if err := os.WriteFile(path, want, 0o644); err != nil {
		t.Fatal(err)
	}
}

func proofCell(bot verifier.Bot) string {
	var proofs []string
	if bot.URL != "" {
		proofs = append(proofs, "signature as `"+bot.URL+"`")
	}
	for _, list := range bot.Addresses {
		proofs = append(proofs, "[address list]("+list+")")
	}
	if len(bot.ReverseDNS) > 0 {
		proofs = append(proofs, "DNS under "+codeSpans(bot.ReverseDNS))
	}
	if len(proofs) == 0 {
		return "none"
	}
	return strings.Join(proofs, "; ")
}

func codeSpans(texts []string) string {
	if len(texts) == 0 {
		return ""
	}
	return "`" + strings.Join(texts, "`, `") + "`"
}

func BenchmarkCatalogFind(b *testing.B) {
	index := catalogIndex()
	for name, header := range browserHeaders {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				index.Find(header)
			}
		})
	}
}

func BenchmarkCatalogIndex(b *testing.B) {
	for b.Loop() {
		catalogIndex()
	}
}
