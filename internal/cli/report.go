package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/accesslog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/traffic"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [LOG...]",
		Short: "Shows which bots came, what they fetched and who was faking",
		Long: `Counts the bots in Caddy's JSON access logs: their requests by proof, what they fetched,
what was refused, and the impostors. A log may be compressed with gzip or zstd. With "-" or
no log it reads standard input. Logs from before the plugin was installed work too, by claim.`,
		Example: `  caddy web-bot-auth report --since 7d /var/log/caddy/access*
  caddy web-bot-auth report --site example.com --html bots.html access.log`,
	}
	since := cmd.Flags().String("since", "", "count only the last `period`, such as 12h or 7d, or from a date, such as 2026-01-31")
	site := cmd.Flags().String("site", "", "count only the requests for this `host`")
	page := cmd.Flags().String("html", "", "also write a page with charts to this `file`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		filter, err := parseFilter(*since, *site)
		if err != nil {
			return err
		}
		if holdsLog(*page) {
			return fmt.Errorf("--html would overwrite the log %s; give it the name of the page, such as bots.html", *page)
		}
		report, err := countLogs(cmd, paths, filter)
		if err != nil {
			return err
		}
		if *page != "" {
			if err := writePage(*page, report); err != nil {
				return err
			}
		}
		if *asJSON {
			return PrintJSON(cmd.OutOrStdout(), report)
		}
		return report.WriteText(cmd.OutOrStdout(), Printable)
	}
	return cmd
}

func parseFilter(since, site string) (filter traffic.Filter, err error) {
	if since != "" {
		if filter.Since, err = traffic.ParseSince(since, time.Now()); err != nil {
			return filter, fmt.Errorf("--since: %w", err)
		}
	}
	if site != "" {
		if filter.Site, err = traffic.ParseSite(site); err != nil {
			return filter, fmt.Errorf("--site: %w", err)
		}
	}
	return filter, nil
}

// holdsLog catches `--html access*`, where the shell gives the first log as the name of the page.
func holdsLog(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return accesslog.IsLog(file)
}

// writePage gives a new file the mode of Caddy's logs, as it quotes their addresses and paths.
func writePage(path string, report *traffic.Report) error {
	var page bytes.Buffer
	if err := report.WriteHTML(&page, Printable); err != nil {
		return err
	}
	return os.WriteFile(path, page.Bytes(), 0o600)
}

func countLogs(cmd *cobra.Command, paths []string, filter traffic.Filter) (*traffic.Report, error) {
	if len(paths) == 0 {
		if isTerminal(cmd.InOrStdin()) {
			return nil, errors.New("name at least one access log, or pipe one in")
		}
		paths = []string{"-"}
	}
	paths, size, err := distinctFiles(paths)
	if err != nil {
		return nil, err
	}
	progress := io.Discard
	if isTerminal(cmd.ErrOrStderr()) {
		bar := newProgressBar(cmd.ErrOrStderr(), size)
		defer bar.erase()
		progress = bar
	}

	counter := traffic.NewCounter(verifier.Catalog(), filter)
	for _, path := range paths {
		if err := countLog(cmd, path, counter, progress); err != nil {
			return nil, err
		}
	}
	if err := counter.Err(); err != nil {
		return nil, err
	}
	return counter.Report(), nil
}

func countLog(cmd *cobra.Command, path string, counter *traffic.Counter, progress io.Writer) error {
	log, err := open(cmd, path)
	if err != nil {
		return err
	}
	defer log.Close()
	skipped, err := accesslog.Read(io.TeeReader(log, progress), counter.Add)
	if err != nil {
		if path == "-" {
			path = "standard input"
		}
		return fmt.Errorf("%s: %w", path, err)
	}
	counter.Skip(skipped)
	return nil
}

// distinctFiles drops the repeats that overlapping patterns give. The size is -1 if one of the files is a stream.
func distinctFiles(paths []string) (distinct []string, size int64, err error) {
	var seen []os.FileInfo
	streams := false
	for _, path := range paths {
		if path == "-" {
			distinct, streams = append(distinct, path), true
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil, 0, err
		}
		if info.IsDir() {
			return nil, 0, fmt.Errorf("%s is a folder; name the logs in it", path)
		}
		if !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			distinct, seen = append(distinct, path), append(seen, info)
			size += info.Size()
			streams = streams || !info.Mode().IsRegular()
		}
	}
	if streams {
		size = -1
	}
	return distinct, size, nil
}
