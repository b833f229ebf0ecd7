package digest_test

import (
	"crypto/sha256"
	"encoding/base64"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
)

func TestDigestWithoutPadding(t *testing.T) {
	body := []byte("body")
	sum := sha256.Sum256(body)
	sums, err := digest.Parse([]string{"sha-256=:" + base64.RawStdEncoding.EncodeToString(sum[:]) + ":"}, func(string) bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	if err := sums.Check(body); err != nil {
		t.Error(err)
	}
}
