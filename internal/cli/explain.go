package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/explain"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// DryRun gives a request to the handlers of the Caddy config in file, as of the given time.
type DryRun func(file, adapter string, r *http.Request, at time.Time) (*explain.Run, error)

type explainOptions struct {
	dryRun          DryRun
	config, adapter string
	client          string
	at              int64
	json            bool

	// These stand in for a config.
	rules       verifier.Config
	key, caFile string
	networks    []string
}

func explainCommand(dryRun DryRun) *cobra.Command {
	o := explainOptions{dryRun: dryRun, rules: verifier.Config{Hosts: []string{"*"}, AllowHTTP: true, Discover: true}}
	cmd := &cobra.Command{
		Use:   "explain [--config FILE | --key FILE] [--client IP] [--at UNIX] [FILE]",
		Short: "Explains the verdict on a line of the access log, or on a raw HTTP request",
		Long: `Reads a line of Caddy's JSON access log or a raw HTTP request, from FILE or standard input. It
prints the verdict and its likely cause, any rule that refused the request, and each check.

With --config it uses the trust and the rules of the site that the request reaches. Without it, any
host and agent will do, and keys are fetched from public addresses only. It spends no nonce, and
changes nothing that a server uses. The exit status is 0 only if verified and not refused.`,
		Example: `  caddy web-bot-auth explain request.txt
  grep Googlebot access.log | tail -n 1 | caddy web-bot-auth explain --config Caddyfile
  caddy web-bot-auth explain --key bot.pem --at 1767225600 < request.txt`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, append(args, "-")[0]) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.config, "config", "c", "", "use the trust and the rules of this Caddyfile or JSON `FILE`")
	flags.StringVarP(&o.adapter, "adapter", "a", "", "`NAME` of the adapter for that file")
	flags.StringVar(&o.client, "client", "", "the `IP` address that connected (default the log line's)")
	flags.Int64Var(&o.at, "at", 0, "verify as of this `UNIX` time, in seconds (default the log line's, or now)")
	flags.StringVar(&o.key, "key", "", "verify with the keys in this `FILE`, and fetch nothing")
	flags.StringVar(&o.caFile, "ca-file", "", caFileUsage)
	flags.StringSliceVar(&o.networks, "allow-networks", nil, "non-public `CIDR` ranges that the fetch may reach")
	flags.DurationVar(&o.rules.MaxLifetime, "max-lifetime", verifier.DefaultMaxLifetime, "the most that expires may be after created")
	flags.BoolVar(&o.rules.AllowTestKeys, "allow-test-keys", false, "accept the example keys of RFC 9421")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	for _, name := range []string{"key", "ca-file", "allow-networks", "max-lifetime", "allow-test-keys"} {
		cmd.MarkFlagsMutuallyExclusive("config", name)
	}
	return cmd
}

func (o *explainOptions) run(cmd *cobra.Command, path string) error {
	switch {
	case o.adapter != "" && o.config == "":
		return errors.New("--adapter needs --config")
	case o.config == "-" && path == "-":
		return errors.New("the config and the request cannot both come from standard input")
	}
	r, line, err := o.readRequest(cmd, path)
	if err != nil {
		return err
	}
	at := time.Now()
	if cmd.Flags().Changed("at") {
		at = time.Unix(o.at, 0)
	} else if line != nil && !line.Time.IsZero() {
		at = line.Time
	}
	report, err := o.explain(r, line, at)
	if err != nil {
		return err
	}
	if o.json {
		err = PrintJSON(cmd.OutOrStdout(), report)
	} else {
		err = describeExplanation(report).print(cmd)
	}
	if err != nil {
		return err
	}
	return o.exitError(report, line != nil)
}

// readRequest also returns the log line, if the request comes from one.
func (o *explainOptions) readRequest(cmd *cobra.Command, path string) (*http.Request, *explain.LogLine, error) {
	file, err := open(cmd, path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	text, err := textfile.ReadAll(file, digest.MaxShare)
	if err != nil {
		return nil, nil, fmt.Errorf("reading the request: %w", err)
	}
	r, line, err := o.parseRequest(string(text))
	if err != nil || o.client == "" {
		return r, line, err
	}
	addr, err := netip.ParseAddr(o.client)
	if err != nil {
		return nil, nil, fmt.Errorf("--client: %q is not an IP address", o.client)
	}
	r.RemoteAddr = netip.AddrPortFrom(addr, 0).String()
	return r, line, nil
}

func (o *explainOptions) parseRequest(text string) (r *http.Request, line *explain.LogLine, err error) {
	if !explain.IsLogLine(text) {
		r, err = explain.ParseRequest(text)
		return r, nil, err
	}
	if line, err = explain.ParseLogLine(text); err != nil {
		return nil, nil, err
	}
	if o.config != "" {
		r, err = line.AsReceived()
	} else {
		r, err = line.AsSent()
	}
	return r, line, err
}

func (o *explainOptions) explain(r *http.Request, line *explain.LogLine, at time.Time) (report *explain.Report, err error) {
	// A log's own verdict says what a server made of the request, so nothing has to be guessed.
	guessing := o.config == "" && (line == nil || !line.HasVerdict())
	var run *explain.Run
	if o.config != "" {
		run, err = o.dryRun(o.config, o.adapter, r, at)
	} else {
		o.rules.Crawlers = guessing && o.key == "" && r.RemoteAddr != ""
		run, err = o.runAlone(r, at)
	}
	if err != nil {
		return nil, err
	}
	report = explain.NewReport(run)
	if line != nil {
		line.Reconcile(report, run.Trace, o.config != "")
	}
	if guessing {
		now := time.Now()
		if line != nil {
			now = at
		}
		report.Warnings = explain.Warnings(run.Trace, now)
		o.addFlagNotes(report)
	}
	return report, nil
}

// addFlagNotes says where a flag has taken the place of what a server would do.
func (o *explainOptions) addFlagNotes(report *explain.Report) {
	switch {
	case o.key != "":
		report.Notes = append(report.Notes, "The keys in "+o.key+" stood in for the agent's. To test what it publishes, leave out --key.")
	case (o.caFile != "" || o.networks != nil) && report.Agent != "":
		report.Warnings = append(report.Warnings, "If the fetch needed --ca-file or --allow-networks, a server needs ca_file or allow_networks too.")
	}
}

func (o *explainOptions) runAlone(r *http.Request, at time.Time) (*explain.Run, error) {
	store, err := o.openStore()
	if err != nil {
		return nil, err
	}
	defer store.Close()
	o.rules.Store = store
	v, err := verifier.New(o.rules)
	if err != nil {
		return nil, err
	}
	run := explain.NewRun(v.DryRun(at).Trace(r, new(verifier.History)), store)
	if o.key != "" {
		run.Sources, run.Verdict.Name, run.Verdict.Claim.Name = nil, "", "" // the name is only that of the flag
	}
	return run, nil
}

// exitError is nil if the request is verified and not refused.
func (o *explainOptions) exitError(report *explain.Report, logged bool) error {
	if report.Status == verifier.Verified && report.Refused {
		return errors.New("the request is verified, but refused")
	}
	if report.Status == verifier.Verified {
		return nil
	}
	message := "the request is " + string(report.Status)
	switch {
	case logged:
	case o.config == "":
		message += cmp.Or(pasteHints[report.Reason], flagHints[report.Reason])
	default:
		message += pasteHints[report.Reason]
	}
	clauses := []string{message}
	for _, source := range report.Sources {
		if source.Error != "" {
			clauses = append(clauses, "the fetch failed with: "+source.Error)
		}
	}
	return errors.New(Printable(strings.Join(clauses, "; ")))
}

// These are for the failures that may lie in what was pasted, or in how the command was run.
var (
	pasteHints = map[reason.Reason]string{
		reason.Expired:       "; to verify it as of when it was sent, pass its created time as --at",
		reason.BadDigest:     "; see that the paste has the body (curl -v prints none) and its Content-Length, without which a final newline counts",
		reason.UnknownClient: "; --client gives the address that it came from",
	}
	flagHints = map[reason.Reason]string{
		reason.DirectoryUnavailable: "; a directory on a private network needs --allow-networks, and perhaps --ca-file",
		reason.TestKey:              "; --allow-test-keys accepts this key",
		reason.LifetimeTooLong:      "; --max-lifetime raises the limit",
	}
)

// openStore fetches as discovery does, since whoever wrote the request chose the URL. With --key,
// the file's keys are pinned, so that the verdict vouches for no URL, and they stand in for every key set.
func (o *explainOptions) openStore() (*verifier.Store, error) {
	config := verifier.StoreConfig{CAFile: o.caFile, Paused: true, Logger: slog.New(slog.DiscardHandler)}
	for _, text := range o.networks {
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("--allow-networks: %q is not a range such as 10.0.0.0/8", text)
		}
		config.AllowNetworks = append(config.AllowNetworks, network)
	}
	if o.key != "" {
		text, err := publicSet(o.key)
		if err != nil {
			return nil, err
		}
		o.rules.Bots, config.Transport = []verifier.Bot{{Name: "key", Keys: string(text)}}, standIn(text)
	}
	return verifier.NewStore(config)
}

// publicSet returns the JWK Set of the keys in a file. Each keeps the kid and the alg that it has there.
func publicSet(path string) ([]byte, error) {
	set, err := readKeys(path)
	if err != nil {
		return nil, err
	}
	text, err := keys.MarshalSet(set.Keys)
	if err != nil {
		return nil, err
	}
	var document map[string][]map[string]any
	if err := json.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	for i, key := range set.Keys {
		entry := document["keys"][i]
		entry["kid"] = key.ID
		if len(key.Algorithms) == 1 {
			entry["alg"] = key.Algorithms[0]
		}
	}
	return json.Marshal(document)
}

// standIn answers every fetch with one key set.
type standIn []byte

func (s standIn) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(s))}, nil
}

func describeExplanation(r *explain.Report) *lines {
	out := &lines{}
	row := func(label string, values ...string) {
		for _, value := range values {
			if value != "" {
				out.add("%-8s %s", label+":", value)
			}
		}
	}
	row("Request", r.Request)
	row("Time", r.Time.Format(time.RFC3339))
	row("Client", r.Client)
	row("Claims", r.Claimed)
	row("Status", string(r.Status))
	row("Proof", string(r.Method))
	row("Reason", string(r.Reason))
	row("Detail", r.Detail)
	row("Cause", r.Cause)
	row("Rule", r.Describe())
	row("Agent", r.Agent)
	row("Key", r.KeyID)
	for _, s := range r.Sources {
		row("Source", strings.TrimSuffix(fmt.Sprintf("%s %s: %s", s.Kind, s.Location, s.Error), ": "))
	}
	row("Warning", r.Warnings...)
	row("Note", r.Notes...)
	for _, s := range r.Signatures {
		describeSignature(out, &s)
	}
	return out
}

func describeSignature(out *lines, s *explain.Signature) {
	out.add("")
	out.add("Signature %s:", s.Label)
	for _, c := range s.Checks {
		if c.Passed {
			out.add("  pass  %s", c.Name)
		} else {
			out.add("  FAIL  %s: %s", c.Name, s.Detail)
		}
	}
	if s.Mistake != "" {
		out.add("        it would have matched but for this mistake: %s", s.Mistake)
	}
	if s.Base != "" {
		out.add("")
		out.add("Signature base of %s:", s.Label)
		for line := range strings.SplitSeq(s.Base, "\n") {
			out.add("%s", line)
		}
	}
}
