package useragent

import (
	"slices"
	"strings"
)

// browserTokens are the keys of what people's browsers, apps and editors send. The last line has words
// that robots.txt files name as bots, but that are also in the names of devices or company browsers.
var browserTokens = strings.Fields(`
	mozilla mozilla/4.0 mozilla/5.0 compatible applewebkit webkit khtml gecko like presto trident version mobile tablet build
	chrome chromium crios safari firefox fxios focus edge edg edga edgios msie iemobile opera opr opx opt
	brave vivaldi samsungbrowser ucbrowser yabrowser miuibrowser huaweibrowser qqbrowser mqqbrowser
	silk whale duckduckgo ddg ecosia seamonkey palemoon waterfox konqueror epiphany lynx links w3m
	liebaofast mb2345browser kinza minefield
	windows nt win32 win64 wow64 x64 x11 x86_64 linux ubuntu fedora cros android dalvik macintosh intel mac os x
	iphone ipad ipod ios cpu darwin cfnetwork
	google gsa apple microsoft samsung huawei yandex baidu sogou naver yahoo bing
	facebook instagram twitter pinterest snapchat linkedin linkedinapp tiktok line micromessenger
	slack discord teams electron code cursor trae windsurf devin
	browser phone desktop yasearchbrowser yandexsearch baiduboxapp fbav hbbtv smarttv
	fast fetch lcc spider
`)

// IsBrowserToken reports whether people's browsers, apps or editors send the token, so that it says
// nothing about a bot. Lists of AI crawlers name some of them, such as Code and Cursor.
func IsBrowserToken(token string) bool {
	key := Key(token)
	if strings.HasSuffix(token, "*") {
		return slices.ContainsFunc(browserTokens, func(sent string) bool { return strings.HasPrefix(sent, key) })
	}
	// "Mobile Safari" and "Windows NT" are as common as their words.
	return !slices.ContainsFunc(strings.Fields(key), func(word string) bool { return !slices.Contains(browserTokens, word) })
}
