package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/access"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// Run is what came of verifying a request outside a server.
type Run struct {
	Trace *verifier.Trace
	// Verdict is the trace's, unless a config's routes changed the request before it was verified.
	Verdict  verifier.Verdict
	Decision access.Decision
	// Sources are the keys, lists and suffixes that the verdict rests on.
	Sources []verifier.Source
}

// NewRun picks from the store the sources that concern the request.
func NewRun(trace *verifier.Trace, store *verifier.Store) *Run {
	claim := trace.Verdict.Claim
	sources := slices.DeleteFunc(store.Sources(), func(s verifier.Source) bool {
		if s.Bot == "" {
			return s.Err == nil // a registry or a robots.txt matters only if it is missing
		}
		return s.Bot != claim.Name && s.Bot != claim.Crawler
	})
	slices.SortFunc(sources, func(a, b verifier.Source) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Location, b.Location))
	})
	return &Run{Trace: trace, Verdict: trace.Verdict, Sources: append(sources, store.Unnamed(claim.Agent)...)}
}

// Report is an explanation for someone who has the config or the log, so it may name bots and rules.
type Report struct {
	*Explanation
	// Time is that as of which the request was verified.
	Time   time.Time `json:"time"`
	Client string    `json:"client,omitempty"`
	// Claimed is the bot that the request claims to be, and Name is the same if that was proved.
	Claimed string `json:"claimed,omitempty"`
	Name    string `json:"name,omitempty"`
	Refusal
	Sources []Source `json:"sources,omitempty"`
	// Warnings say why a server would not verify the request, whatever the verdict is here.
	Warnings []string `json:"warnings,omitempty"`
	// Notes say what could not be checked, and where the log has another outcome.
	Notes []string `json:"notes,omitempty"`
}

// Refusal is what the site's rules made of the request. It is empty if none objected.
type Refusal struct {
	// Action is empty for require.
	Action access.Action `json:"action,omitempty"`
	Rule   string        `json:"rule,omitempty"`
	// Refused is false under observe. Answer is the status code of a refusal.
	Refused bool `json:"refused,omitempty"`
	Answer  int  `json:"answer,omitempty"`
}

// Source is a key set, a list, a suffix or a token that the verdict rests on.
type Source struct {
	Kind     verifier.SourceKind `json:"source"`
	Location string              `json:"location"`
	Error    string              `json:"error,omitempty"`
}

// NewReport explains a run.
func NewReport(run *Run) *Report {
	verdict, decision := &run.Verdict, run.Decision
	r := &Report{
		Explanation: build(run.Trace, verdict), Time: run.Trace.Now.UTC(), Claimed: verdict.Claim.Name, Name: verdict.Name,
		Refusal: Refusal{decision.Action, decision.Rule, decision.Status != 0, decision.Status},
	}
	if addr := run.Trace.Client.Addr; addr.IsValid() {
		r.Client = addr.String()
	}
	for _, s := range run.Sources {
		source := Source{Kind: s.Kind, Location: s.Location}
		if s.Err != nil {
			source.Error = s.Err.Error()
		}
		r.Sources = append(r.Sources, source)
	}
	return r
}

var ruleEffects = map[access.Action]string{
	"":                "It admits only requests that are verified as the bots that it lists.",
	access.Blocked:    "It selects the request, for which a claim is enough. An exempt line frees a bot, but never an impostor.",
	access.Disallowed: "That line of robots.txt is in the group that this client follows.",
	access.Limited:    "The budget was spent. A verified bot has its own, and an unproved claim spends that of its client.",
}

// Describe says in a few sentences what the rule did, or returns "" if there is none.
func (r Refusal) Describe() string {
	switch {
	case r.Rule == "":
		return ""
	case r.Refused:
		return fmt.Sprintf("%q refuses it with %d %s. %s", r.Rule, r.Answer, http.StatusText(r.Answer), ruleEffects[r.Action])
	}
	return fmt.Sprintf("%q would refuse it, but for observe. %s", r.Rule, ruleEffects[r.Action])
}
