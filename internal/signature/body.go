package signature

import (
	"errors"

	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

func hasDigest(components []httpsig.Component) bool {
	for i := range components {
		if components[i].IsDigest() {
			return true
		}
	}
	return false
}

// announcesBody reports whether the request must be taken to have a body, without reading it.
func (a *attempt) announcesBody() bool {
	if a.checker.BodyUnseen {
		return !httpsig.IsGetOrHead(a.message.Method)
	}
	return a.request.HTTP.ContentLength > 0
}

func (a *attempt) bodyMatches() reason.Failure {
	if hasDigest(a.signature.Components) {
		want, err := digest.Parse(a.message.Header[digest.Field], func(member string) bool {
			return a.signature.Covers(&httpsig.Component{Name: "content-digest", Member: member})
		})
		if err != nil {
			return bodyFailure(err)
		}
		return bodyFailure(a.checkBody(want, a.checker.MaxBody))
	}
	if a.request.HTTP.ContentLength < 0 && !a.checker.BodyUnseen && hasDigest(a.checker.Required) {
		// The length is unknown, as it is for any HTTP/3 GET. Only an empty body needs no digest.
		err := a.checkBody(nil, 0)
		if errors.Is(err, digest.ErrTooLarge) {
			return reason.MissingComponent.Because(`the signature must cover "content-digest"`)
		}
		return bodyFailure(err)
	}
	return passed
}

// unspentBeforeBody keeps a spent signature, of which anyone may have a copy, from having its body buffered.
func (a *attempt) unspentBeforeBody() reason.Failure {
	r := a.request.HTTP
	if r.ContentLength == 0 || a.reusable() || (!hasDigest(a.signature.Components) && !hasDigest(a.checker.Required)) {
		return passed
	}
	if a.describeUse() && a.checker.Nonces.Spent(r.Context(), &a.use) {
		return reason.Replayed.Because(replay.ErrReplayed.Error())
	}
	return passed
}

func (a *attempt) checkBody(want digest.Sums, limit int64) error {
	holder := digest.Holder{Class: a.signer.Share.Class, Agent: a.signer.Share.Name, Client: a.client().Addr}
	return a.history.body.Check(a.request.HTTP, want, limit, a.checker.Bodies, holder)
}

func bodyFailure(err error) reason.Failure {
	switch {
	case err == nil:
		return passed
	case errors.Is(err, digest.ErrMismatch), errors.Is(err, digest.ErrIncomplete):
		return reason.BadDigest.Because(err.Error())
	case errors.Is(err, digest.ErrUnsupported):
		return reason.Unsupported.Because(err.Error())
	case errors.Is(err, digest.ErrTooLarge):
		return reason.BodyTooLarge.Because(err.Error())
	case errors.Is(err, digest.ErrBusy), errors.Is(err, digest.ErrSlow):
		return reason.Busy.Because(err.Error())
	}
	return reason.Malformed.Because(err.Error())
}
