package verifier

import (
	"net/http"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/site"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// warnOfSite names the fix, once, for the failures that usually lie in the config and not in the request.
func (v *Verifier) warnOfSite(r *http.Request, failure reason.Failure) {
	logger := v.store.logger
	switch failure {
	case site.OtherHost:
		v.warned.otherHost.Do(func() {
			var message httpsig.Message
			v.site.Receive(r, &message)
			logger.Warn("a signed request is for a host that this site is not known to serve; if the host is yours, put it in the site address or in the authority option (Config.Hosts in Go)", "host", message.Host)
		})
	case site.PlainHTTP:
		v.warned.plainHTTP.Do(func() {
			logger.Warn("a signed request came over plain HTTP; serve HTTPS, list your load balancer in trusted_proxies, or set allow_http (in Go, Config.TrustedProxies or AllowHTTP)", "remote_addr", r.RemoteAddr)
		})
	case site.OtherRequest:
		v.warned.otherRequest.Do(func() {
			logger.Warn("a signed request's X-Forwarded-Method or X-Forwarded-Uri describes another request, so it is not verified; to answer another proxy's subrequests, set forward_auth (Config.ForwardAuth in Go)", "remote_addr", r.RemoteAddr)
		})
	}
}

func (v *Verifier) warnOfUnknownClient(r *http.Request) {
	v.warned.unknownClient.Do(func() {
		v.store.logger.Warn("a crawler cannot be verified, because the client's address is unknown or private, or seems to be a proxy's; if a proxy or CDN is in front of this server, list it in trusted_proxies (Config.TrustedProxies in Go)", "remote_addr", r.RemoteAddr)
	})
}
