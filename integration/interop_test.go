package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

const npmCloudflare, npmGeneric = "web-bot-auth", "http-message-signatures"

// npmAlgorithms are those that each package implements.
var npmAlgorithms = map[string][]httpsig.Algorithm{
	npmCloudflare: {httpsig.Ed25519, httpsig.RSAPSS},
	npmGeneric:    {httpsig.Ed25519, httpsig.ECDSAP256, httpsig.ECDSAP384, httpsig.RSAPSS, httpsig.RSAPKCS1},
}

// npmJob is one input of the scripts in interop.
type npmJob struct {
	Library  string            `json:"library"`
	JWK      json.RawMessage   `json:"jwk"`
	Alg      httpsig.Algorithm `json:"alg"`
	URL      string            `json:"url"`
	Agent    string            `json:"agent,omitempty"`
	Member   string            `json:"member,omitempty"`
	Headers  map[string]string `json:"headers,omitempty"`
	Response bool              `json:"response,omitempty"`
}

func npmRun[T any](t *testing.T, script string, jobs []npmJob) (results []T) {
	t.Helper()
	if _, err := os.Stat(repository + "/interop/node_modules"); err != nil {
		testenv.Missing(t, "npm ci in interop")
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "node"), repository+"/interop/"+script)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(testbot.Must(json.Marshal(jobs))), &stderr
	output, err := cmd.Output()
	if err != nil || json.Unmarshal(output, &results) != nil || len(results) != len(jobs) {
		t.Fatalf("%s: %v\n%s%s", script, err, output, &stderr)
	}
	return results
}

func TestNPMSignaturesVerify(t *testing.T) {
	const url = "https://a.test/a%20b?c=d"
	r, bot := newRig(t), newBot(t)
	extension := `sig1="` + bot.URL + `";type=directory`
	var jobs []npmJob
	var published []string
	for library, algorithms := range npmAlgorithms {
		for _, alg := range algorithms {
			key := testbot.NewKeyFor(alg)
			published = append(published, key.JWK())
			add := func(agent, member string) {
				jobs = append(jobs, npmJob{Library: library, JWK: []byte(key.PrivateJWK()), Alg: alg, URL: url, Agent: agent, Member: member})
			}
			add(strconv.Quote(bot.URL), "")
			add(extension, "")
			if library == npmGeneric {
				add(extension, "sig1")
				add(`sig1="`+bot.ID()+`"`, "sig1")
			}
		}
	}
	bot.Publish(testbot.Set(published...))
	r.serve("agent bot %s\nnonce once", bot.URL)

	for _, headers := range npmRun[map[string]string](t, "sign.mjs", jobs) {
		req := npmRequest(url, headers)
		equal(t, "name", r.expect("verified", req).Name, "bot")
		r.expect("replayed", req)
	}
}

func npmRequest(url string, headers map[string]string) *http.Request {
	req := get(url)
	for name, value := range headers {
		req.Header.Set(name, value)
	}
	return req
}

// Version 0.1.3 writes a key parameter, but signs the whole field (against RFC 9421, section 2.1.2).
func TestNPMMemberMistakeIsNamed(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load(explainSite, "agent bot "+bot.URL, "")
	job := npmJob{Library: npmCloudflare, JWK: []byte(bot.Key.PrivateJWK()), URL: explainURL, Agent: `sig1="` + bot.URL + `"`, Member: "sig1"}
	e := explained(r, npmRequest(explainURL, npmRun[map[string]string](t, "sign.mjs", []npmJob{job})[0]))
	equal(t, "mistake", e.Signatures[0].Mistake, "whole_agent_field")
}

// npmVerifies checks that each message verifies, and does not for another host.
func npmVerifies(t *testing.T, jobs []npmJob) {
	t.Helper()
	n := len(jobs)
	for _, job := range jobs[:n] {
		job.URL = "https://b.test" + job.URL[len("https://a.test"):]
		jobs = append(jobs, job)
	}
	for i, outcome := range npmRun[string](t, "verify.mjs", jobs) {
		want := "verified"
		if i >= n {
			want = "invalid signature"
		}
		equal(t, fmt.Sprint(jobs[i].Library, " ", jobs[i].URL, " ", jobs[i].Headers), outcome, want)
	}
}

func npmVerifyJob(library, url string, key *testbot.Key, header http.Header) npmJob {
	job := npmJob{Library: library, URL: url, Alg: key.Algorithm, JWK: []byte(key.JWK(`"kid":"` + key.Thumbprint + `"`)), Headers: map[string]string{}}
	for name := range header {
		job.Headers[name] = header.Get(name)
	}
	return job
}

func TestNPMVerifiesSigner(t *testing.T) {
	const url, agent = "https://a.test/a%20b?c=d", "https://bot.test"
	var jobs []npmJob
	add := func(library string, alg httpsig.Algorithm, profile signer.Profile, agent string) {
		key, req := testbot.NewKeyFor(alg), get(url)
		s := testbot.Must(signer.New(signer.Config{Key: key.Private, Agent: agent, Profile: profile, Components: []string{"@method", "@path", "@query"}}))
		if err := s.Sign(req); err != nil {
			t.Fatal(err)
		}
		jobs = append(jobs, npmVerifyJob(library, url, key, req.Header))
	}
	add(npmCloudflare, httpsig.Ed25519, signer.Cloudflare, agent)
	add(npmCloudflare, httpsig.RSAPSS, signer.IETF, "") // it cannot take a member of Signature-Agent
	add(npmGeneric, httpsig.Ed25519, signer.Cloudflare, agent)
	for _, alg := range []httpsig.Algorithm{httpsig.Ed25519, httpsig.ECDSAP256, httpsig.ECDSAP384, httpsig.RSAPSS} {
		add(npmGeneric, alg, signer.IETF, agent)
	}
	npmVerifies(t, jobs)
}

func TestNPMVerifiesDirectory(t *testing.T) {
	r, first, second := newRig(t), testbot.NewKey(), testbot.NewKeyFor(httpsig.ECDSAP256)
	r.write("first.pem", first.PrivatePEM())
	r.write("second.pem", second.PrivatePEM())
	var jobs []npmJob
	add := func(library string, key *testbot.Key) {
		job := npmVerifyJob(library, directoryURL, key, r.do(get(directoryURL)).header)
		job.Response = true
		jobs = append(jobs, job)
	}
	r.load(directorySite, "key DIR/first.pem", "")
	add(npmCloudflare, first) // it takes one signature at most
	r.client.CloseIdleConnections()
	r.load(directorySite, "key DIR/first.pem\nkey DIR/second.pem", "")
	add(npmGeneric, first)
	add(npmGeneric, second)
	npmVerifies(t, jobs)
}
