package main

import (
	"strings"
	"testing"
)

func TestDemo(t *testing.T) {
	var out strings.Builder
	if err := run(&out, "../../example.Caddyfile"); err != nil {
		t.Fatal(err)
	}
	const want = `
unsigned request -> unsigned
signed request   -> verified: demo-bot
tampered request -> invalid: bad_signature
expired request  -> invalid: expired
listed Googlebot -> verified: googlebot
Googlebot in DNS -> verified: googlebot
fake Googlebot   -> invalid: impostor
`
	if !strings.HasSuffix(out.String(), want) {
		t.Errorf("got:\n%s\nwant it to end with:%s", &out, want)
	}
}
