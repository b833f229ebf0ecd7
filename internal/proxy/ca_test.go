package proxy

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func newCA() *CA { return testbot.Must(parseCA(testbot.Must(generateCA()))) }

func (ca *CA) pool() *x509.CertPool { return (&testbot.CA{Certificate: ca.root}).Pool() }

func save(t *testing.T, text []byte) string {
	path := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestProxiesThatStartAtOnceShareOneCA(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "ca.pem")
	hashes := make([]string, 16)
	var starts sync.WaitGroup
	for i := range hashes {
		starts.Go(func() { hashes[i] = testbot.Must(OpenCA(path)).SPKIHash() })
	}
	starts.Wait()
	for _, hash := range hashes {
		equal(t, "the CA", hash, testbot.Must(OpenCA(path)).SPKIHash())
	}
	equal(t, "files in the folder", len(testbot.Must(os.ReadDir(filepath.Dir(path)))), 1)
	if runtime.GOOS == "windows" {
		return
	}
	equal(t, "mode", testbot.Must(os.Stat(path)).Mode(), 0o600)
	equal(t, "chmod", os.Chmod(path, 0o644), nil)
	_, err := OpenCA(path)
	wantError(t, err, "chmod 600")
}

func TestCAIsReadAsEditorsSaveIt(t *testing.T) {
	text := testbot.Must(generateCA())
	saved := "\ufeff\r\n" + strings.ReplaceAll(string(text), "\n", " \r\n\r\n  ")
	equal(t, "the CA", testbot.Must(OpenCA(save(t, []byte(saved)))).SPKIHash(), testbot.Must(parseCA(text)).SPKIHash())
}

func TestDamagedCAIsReportedAndKept(t *testing.T) {
	text, root := testbot.Must(generateCA()), certificatePEM(newCA().root.Raw)
	for want, damaged := range map[string][]byte{
		"expected a CA's certificate": {},
		"cut short":                   text[:len(text)-40],
		"and its private key":         root,
		"does not match":              append(root, text...),
		"name a new one":              botKey.PrivatePEM(),
		"not a CA's":                  testbot.Bundle(siteCA.Server("a.test")),
	} {
		path := save(t, damaged)
		_, err := OpenCA(path)
		wantError(t, err, want)
		wantError(t, err, path)
		equal(t, "the error says to delete it", strings.Contains(err.Error(), "delete"), false)
		equal(t, "the file is unchanged", bytes.Equal(testbot.Must(os.ReadFile(path)), damaged), true)
	}
}

func TestExpiredCAIsReported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	var running *issuer
	synctest.Test(t, func(*testing.T) { running = &issuer{ca: testbot.Must(OpenCA(path))} }) // The year is 2000 in there.
	_, err := OpenCA(path)
	wantError(t, err, "expired on 2010-01-01; restore the file, or delete it")
	_, err = running.certificate("a.test")
	wantError(t, err, "expired on 2010-01-01")
}

func TestRootOverwritesOnlyARoot(t *testing.T) {
	ca := newCA()
	for _, old := range [][]byte{nil, certificatePEM(newCA().root.Raw), certificatePEM(ca.root.Raw)} {
		path := save(t, old)
		equal(t, "error", ca.WriteRoot(path), nil)
		equal(t, "the root", string(testbot.Must(os.ReadFile(path))), string(certificatePEM(ca.root.Raw)))
	}
	for _, precious := range [][]byte{botKey.PrivatePEM(), []byte(botKey.PrivateJWK()), testbot.Must(generateCA()), siteCA.PEM()} {
		path := save(t, precious)
		wantError(t, ca.WriteRoot(path), "choose another file")
		equal(t, "the file", string(testbot.Must(os.ReadFile(path))), string(precious))
	}
	wantError(t, ca.WriteRoot(t.TempDir()), "to a file")
}

func TestCertificatesFitTheirHosts(t *testing.T) {
	issuer := testbot.Must(newIssuer(newCA()))
	for _, host := range []string{"a.test", "A_b.Test", "192.0.2.1", "2001:db8::1", strings.Repeat("long.", 40) + "test"} {
		_, err := testbot.Must(issuer.certificate(host)).Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: issuer.ca.pool()})
		equal(t, host, err, nil)
	}
	_, err := issuer.certificate(strings.Repeat("a", 254))
	wantError(t, err, "longer than 253")
}

func TestCertificateIsReusedAndThenRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := testbot.Must(newIssuer(newCA()))
		first := testbot.Must(issuer.certificate("a.test"))
		time.Sleep(time.Hour)
		equal(t, "reused", testbot.Must(issuer.certificate("A.test")) == first, true)
		time.Sleep(certificateLifetime)
		equal(t, "renewed", testbot.Must(issuer.certificate("a.test")).Leaf.NotAfter.After(time.Now()), true)
	})
}

func TestCertificateCacheIsBounded(t *testing.T) {
	issuer := testbot.Must(newIssuer(newCA()))
	for i := range maxCertificates + 200 {
		testbot.Must(issuer.certificate(fmt.Sprint(i, ".test")))
	}
	issuer.cache.CleanUp()
	equal(t, "certificates kept", issuer.cache.EstimatedSize(), maxCertificates)
}

func FuzzParseCA(f *testing.F) {
	f.Add(testbot.Must(generateCA()))
	f.Add(siteCA.PEM())
	f.Fuzz(func(t *testing.T, text []byte) {
		if ca, err := parseCA(text); err == nil && (!ca.root.IsCA || ca.key == nil) {
			t.Errorf("accepted %+v", ca)
		}
	})
}
