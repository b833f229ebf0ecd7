package httpsig_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

type vectorMessage struct {
	Scheme, Raw string
	Status      int
}

// parse reads the bytes as a server would, so that net/http's changes to a message are tested too.
func (v *vectorMessage) parse(request *vectorMessage) *httpsig.Message {
	if v == nil {
		return nil
	}
	raw := bufio.NewReader(strings.NewReader(v.Raw))
	if v.Status == 0 {
		return new(httpsig.Received(testbot.Must(http.ReadRequest(raw)), v.Scheme))
	}
	resp, err := http.ReadResponse(raw, nil)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	return &httpsig.Message{Status: resp.StatusCode, Header: resp.Header, Request: request.parse(nil)}
}

type rfcVectors struct {
	Keys map[string]struct {
		Thumbprint string
		JWK        json.RawMessage `json:"public_jwk"`
	}
	Signatures []struct {
		Name, Label, Key string
		Alg              httpsig.Algorithm
		Valid            bool
		Message, Request *vectorMessage
		Input            string `json:"signature_input"`
		Signature        string
		Base             string `json:"signature_base"`
	}
	Components []struct {
		Section string
		Message *vectorMessage
		Expect  []struct{ ID, Value string }
	}
}

func TestRFCSignatures(t *testing.T) {
	vectors := testenv.JSONVector[rfcVectors](t, "rfc9421.json")
	for _, v := range vectors.Signatures {
		t.Run(v.Name, func(t *testing.T) {
			var tag string
			if _, rest, tagged := strings.Cut(v.Input, `;tag="`); tagged {
				tag, _, _ = strings.Cut(rest, `"`)
			}
			var s httpsig.Signature
			for _, parsed := range testbot.Must(httpsig.Parse([]string{v.Input}, []string{v.Signature}, tag, 4)) {
				if parsed.Label == v.Label {
					s = parsed
				}
			}
			base, err := s.AppendBase(nil, v.Message.parse(v.Request))
			if err != nil || s.Err != nil || (v.Base != "" && v.Valid && string(base) != v.Base) {
				t.Fatalf("got base %q, errors %v, %v; want %q", base, s.Err, err, v.Base)
			}
			if v.Alg == "hmac-sha256" {
				if _, err := keys.ParseSet([]byte(`{"kty":"oct","k":"c2VjcmV0"}`)); err == nil {
					t.Error("a shared secret is usable as a key")
				}
				return
			}
			key := testbot.Must(keys.ParseSet(vectors.Keys[v.Key].JWK)).Keys[0]
			if key.Thumbprint != vectors.Keys[v.Key].Thumbprint || !key.IsTestKey() {
				t.Errorf("thumbprint %s is wrong, or is not known as a test key's", key.Thumbprint)
			}
			if got := v.Alg.Verify(key.Public, base, s.Value); got != v.Valid {
				t.Errorf("verified: %v, want %v", got, v.Valid)
			}
		})
	}
}

func TestRFCComponents(t *testing.T) {
	for _, v := range testenv.JSONVector[rfcVectors](t, "rfc9421.json").Components {
		for _, want := range v.Expect {
			got, err := valueOf(want.ID, v.Message.parse(nil))
			if v.Section == "2.1.4" && want.ID != `"@status"` { // trailers, of a response
				if err == nil || (strings.HasSuffix(want.ID, ";tr") && !errors.Is(err, httpsig.ErrUnsupported)) {
					t.Errorf("%s: got %q, %v; want it refused", want.ID, got, err)
				}
			} else if err != nil || got != want.Value {
				t.Errorf("%s %s: got %q, %v; want %q", v.Section, want.ID, got, err, want.Value)
			}
		}
	}
}
