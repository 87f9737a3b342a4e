// Serves dynalite or kinesalite on a free loopback port, which it prints. It
// exits when its standard input closes, so it cannot outlive the test that started it.
const options = {
  dynalite: { createTableMs: 0, deleteTableMs: 0, updateTableMs: 0 },
  kinesalite: { createStreamMs: 0, deleteStreamMs: 0, updateStreamMs: 0, shardLimit: 10000 },
}
const name = process.argv[2]
const server = require(name)(options[name])
// Node would close idle connections after 5 s, which races with their reuse.
server.keepAliveTimeout = 0
// Both servers would crash when a client is killed in the middle of a request.
server.on('request', (request) => request.removeAllListeners('error').on('error', () => {}))
server.listen(0, '127.0.0.1', () => console.log(server.address().port))
process.stdin.on('end', () => process.exit()).resume()
