// Visits the shop of proxy_test.go as a browser would. The proxy and its root come from the environment.
const { once } = require('node:events');
const http = require('node:http');
const https = require('node:https');
const { text } = require('node:stream/consumers');
const tls = require('node:tls');

// A Node that does not know NODE_USE_ENV_PROXY needs an agent that opens the tunnels.
if (!process.allowedNodeEnvironmentFlags.has('--use-env-proxy')) {
  https.globalAgent.createConnection = ({ host, port }, done) => {
    http.request(process.env.https_proxy, { method: 'CONNECT', path: `${host}:${port}` })
      .on('connect', (_, socket) => done(null, tls.connect({ socket, host })))
      .on('error', done)
      .end();
  };
}

const ask = (url, options = {}, body = '', event = 'response') => once(https.request(url, options).end(body), event);

async function visit(start) {
  const [redirect] = await ask(start);
  redirect.resume();
  const cookie = redirect.headers['set-cookie'][0].split(';')[0];
  const [page] = await ask(new URL(redirect.headers.location, start), { headers: { cookie } });
  for (const [, url] of (await text(page)).matchAll(/src="(.*?)"/g)) {
    const [asset] = await ask(url);
    await text(asset);
  }

  const [, socket] = await ask(new URL('/socket?echo', start), {
    headers: {
      origin: new URL(start).origin, connection: 'Upgrade', upgrade: 'websocket',
      'sec-websocket-version': 13, 'sec-websocket-key': 'AAAAAAAAAAAAAAAAAAAAAA==',
    },
  }, '', 'upgrade');
  socket.write(Buffer.from('\x81\x85\0\0\0\0hello', 'latin1')); // This is a text frame with a mask of zeros.
  const [frame] = await once(socket, 'data');
  socket.destroy();

  const headers = { cookie, 'content-type': 'application/x-www-form-urlencoded' };
  const [answer] = await ask(new URL('/form', start), { method: 'POST', headers }, `heard=${frame.subarray(2, 7)}`);
  console.log(await text(answer));
}

visit(process.argv[2]);
