package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

const nginxProgram = "nginx"

// nginxPage has the config that users are given. The path is relative to this module.
const nginxPage = "../docs/forward-auth.md"

// nginxMain runs a site in one process, with all its files in the prefix folder.
const nginxMain = `daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
access_log off;
keepalive_requests 1000000000;
client_body_temp_path body;
proxy_temp_path proxy;
fastcgi_temp_path fastcgi;
uwsgi_temp_path uwsgi;
scgi_temp_path scgi;
%s
}
`

var fencedNginx = regexp.MustCompile("(?s)```nginx\n(.*?)```")

// startNginx puts an nginx in front of a server, on the same core.
func (r *rig) startNginx(ctx context.Context, s *server) error {
	s.entrance = testbot.FreePort()
	dir := filepath.Join(r.dir, fmt.Sprint("nginx-", s.entrance))
	site, err := nginxSite(s, dir)
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	for name, text := range map[string]string{"nginx.conf": fmt.Sprintf(nginxMain, site), pageName: "ok"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	cmd := exec.CommandContext(ctx, nginxProgram, "-p", dir, "-e", "stderr", "-c", "nginx.conf")
	err = r.spawn(cmd, cores[:1], s.entrance)
	s.nginx = cmd.Process
	return err
}

// nginxSite returns the documented config, without TLS and with the server's ports.
func nginxSite(s *server, root string) (string, error) {
	page, err := os.ReadFile(nginxPage)
	if err != nil {
		return "", err
	}
	block := fencedNginx.FindSubmatch(page)
	if block == nil {
		return "", fmt.Errorf("%s has no nginx config", nginxPage)
	}
	changes := []string{
		"listen 443 ssl", "listen " + loopback(s.entrance), "ssl_certificate", "# ssl_certificate", "example.com", siteHost,
		"127.0.0.1:9000", loopback(s.port), "/var/www/html", root,
		// A missing file or a failed subrequest must fail the run.
		"try_files $uri @app", "try_files $uri =404", "= @bot_pass", "= @bot_refuse",
	}
	if s.role == baseline {
		changes = append(changes, "auth_request /.web-bot-auth", "auth_request off")
	}
	return strings.NewReplacer(changes...).Replace(string(block[1])), nil
}
