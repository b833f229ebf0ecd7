package webbotauth

import (
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-web-bot-auth/webbotauth/internal/access"
	"github.com/caddy-web-bot-auth/webbotauth/internal/site"
)

var errUndescribed = errors.New("web_bot_auth: " + site.Undescribed.Detail)

// answerSubrequest tells another proxy what to do with the request that it describes: 200 with the
// identity headers to pass it on, or else the refusal to give its client.
func (h *Handler) answerSubrequest(w http.ResponseWriter, r *http.Request, res *result) error {
	method, target, described := h.verifier.Target(r)
	if !described {
		return h.answerUndescribed(w, r)
	}
	w.Header().Set("Cache-Control", "no-store")
	if h.rules != nil && h.decide(r, res, method, target) {
		return h.refuse(w, r, res)
	}
	h.identity.set(w.Header(), res.verdict)
	if !res.verdict.Verified() {
		h.challenge(w, r)
	}
	w.WriteHeader(http.StatusOK)
	return nil
}

// answerUndescribed serves robots.txt, which the other proxy routes here, and refuses all else. A
// proxy that is set up wrongly must not get a 200, which would admit whatever it was asking about.
func (h *Handler) answerUndescribed(w http.ResponseWriter, r *http.Request) error {
	if r.Header["X-Forwarded-Uri"] == nil && access.IsRobotsTxt(h.server.Original(r)) {
		if h.robots != nil && h.serveRobots(w, r) {
			return nil
		}
		return caddyhttp.Error(http.StatusNotFound, errors.New("web_bot_auth: no robots.txt has loaded"))
	}
	h.keystore.warnedUndescribed.Do(func() {
		h.keystore.logger.Warn("forward_auth refused a request: "+site.Undescribed.Detail+"; list the proxy in trusted_proxies, and have it send those headers",
			zap.String("remote_addr", r.RemoteAddr), zap.Bool("trusted_proxy", h.server.TrustsPeer(r)))
	})
	w.Header().Set("Cache-Control", "no-store")
	return caddyhttp.Error(http.StatusForbidden, errUndescribed)
}
