package signer_test

import (
	"crypto"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

type countingKey struct {
	crypto.Signer
	signatures int
}

func (k *countingKey) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	k.signatures++
	return k.Signer.Sign(random, digest, opts)
}

func fetch(t *testing.T, d *signer.Directory, authority string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	if err := d.Serve(w, newRequest(t, http.MethodGet, "https://bot.test"+signer.DirectoryPath, nil), authority); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestDirectoryReusesSignatures(t *testing.T) {
	now, counted := time.Now(), &countingKey{Signer: key.Private}
	d := testbot.Must(signer.NewDirectory(signer.DirectoryConfig{Keys: []signer.DirectoryKey{{Key: counted}}, Now: func() time.Time { return now }}))
	expect := func(want int, authorities ...string) {
		t.Helper()
		counted.signatures = 0
		for _, authority := range authorities {
			fetch(t, d, authority)
		}
		if counted.signatures != want {
			t.Errorf("%q took %d signatures, want %d", authorities, counted.signatures, want)
		}
	}
	expect(1, "bot.test", "bot.test", "BOT.test:443", "")
	now = now.Add(59 * time.Minute)
	expect(0, "bot.test")
	now = now.Add(time.Minute)
	expect(1, "bot.test", "bot.test")

	counted.signatures = 0
	for i := range 2000 {
		fetch(t, d, fmt.Sprint("bot.test:", 1000+i%1000))
	}
	if cached := 2000 - counted.signatures; cached > 256 {
		t.Errorf("%d authorities were cached", cached)
	}
}

func TestDirectoryDropsAKeyAsItExpires(t *testing.T) {
	now := time.Now()
	d := testbot.Must(signer.NewDirectory(signer.DirectoryConfig{
		Keys: []signer.DirectoryKey{{Key: key.Private, Expires: now.Add(time.Minute)}}, Now: func() time.Time { return now },
	}))
	before := fetch(t, d, "bot.test")
	now = now.Add(time.Minute)
	after := fetch(t, d, "bot.test")
	if !strings.Contains(before.Body.String(), key.Thumbprint) || after.Body.String() != `{"keys":[]}` || !d.Expired() {
		t.Errorf("before: %s\nafter: %s", before.Body, after.Body)
	}
	if after.Header().Get("Etag") == before.Header().Get("Etag") || after.Header()["Signature"] != nil {
		t.Errorf("the header is stale: %v", after.Header())
	}
}
