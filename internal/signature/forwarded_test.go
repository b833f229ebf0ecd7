package signature

import (
	"cmp"
	"slices"
	"strings"
	"testing"
)

func TestForwarded(t *testing.T) {
	for header, want := range map[string]string{
		`for="openai";use="reference"`:            "OpenAI reference",
		`Use=full; FOR=openai , for=other`:        "OpenAI full",
		`by="a,b;c";for="open\ai";;use=immediate`: "OpenAI immediate",
		`for=stranger;use=full`:                   "relay full",
		`for=openai;use={vars}`:                   "relay ",
		`for=openai;use="{vars}"`:                 "OpenAI ",
		`for=stranger, for=openai;use=full`:       "relay ",
		`for=stranger;for=openai`:                 "relay ",
		`for="openai`:                             "relay ",
		strings.Repeat(";", 100) + "for=openai":   "relay ",
	} {
		f := newFixture()
		f.bot.Intermediary = []string{"OpenAI"}
		f.r.Header.Set("Forwarded", header)
		if v := f.expect(t, "verified", f.s.Cover("forwarded").Apply(f.r)); cmp.Or(v.For, "relay")+" "+v.Use != want {
			t.Errorf("%s: got %+v, want %s", header, v, want)
		}
	}
}

func TestForwardedCountsOnlyWhenItsBytesAreCovered(t *testing.T) {
	for component, value := range map[string]string{"@path": "/page", "forwarded;sf": `for="other"`, `forwarded;key="for"`: `"other"`} {
		f := newFixture()
		f.bot.Intermediary = []string{"openai"}
		f.r.Header.Set("Forwarded", `for="openai";use="full", for="other"`)
		if v := f.expect(t, "verified", f.s.CoverAs(component, value).Apply(f.r)); v.For+v.Use != "" {
			t.Errorf("%s: got %+v", component, v)
		}
	}
}

// FuzzForwarded checks that nothing a proxy appends to a well-formed element changes what it says.
func FuzzForwarded(f *testing.F) {
	f.Add(`for="a\"b";use=full`, `for=c`)
	f.Fuzz(func(t *testing.T, first, appended string) {
		got := parseForwarded([]string{first})
		if got.use != "" && !slices.Contains(contentUses, got.use) {
			t.Fatalf("use is %q", got.use)
		}
		if after := parseForwarded([]string{first, appended}); got != (delegation{}) && after != got {
			t.Fatalf("%+v became %+v", got, after)
		}
	})
}
