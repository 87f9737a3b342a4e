// Serves one of the emulators on a free loopback port, which it prints. It exits
// at once when its standard input closes, so it cannot outlive the test that started it.
const net = require('net')
const name = process.argv[2]

function announce(server) {
  // Node would close idle connections after 5 s, which races with their reuse.
  server.keepAliveTimeout = 0
  process.stdout.write(server.address().port + '\n')
}

if (name === 'kinesis-local') {
  // It would listen on every interface, and log to standard output.
  const plainPort = 14568
  Object.assign(process.env, {
    KINESIS_MOCK_PLAIN_PORT: plainPort,
    KINESIS_MOCK_CERT_PATH: require.resolve('kinesis-local/server.json'),
    SHARD_LIMIT: 10000,
    LOG_LEVEL: 'ERROR',
    CREATE_STREAM_DURATION: '0ms',
    SPLIT_SHARD_DURATION: '0ms',
    MERGE_SHARDS_DURATION: '0ms',
  })
  console.log = console.info = () => {}
  const listen = net.Server.prototype.listen
  net.Server.prototype.listen = function (port, ...rest) {
    if (port === plainPort) this.once('listening', () => announce(this))
    return listen.call(this, 0, '127.0.0.1', rest.find((argument) => typeof argument === 'function'))
  }
  require('kinesis-local/main.js')
} else {
  const options = {
    dynalite: { createTableMs: 0, deleteTableMs: 0, updateTableMs: 0 },
    kinesalite: { createStreamMs: 0, deleteStreamMs: 0, updateStreamMs: 0, shardLimit: 10000 },
  }
  const server = require(name)(options[name])
  // Both would crash when a client is killed in the middle of a request.
  server.on('request', (request) => request.removeAllListeners('error').on('error', () => {}))
  server.listen(0, '127.0.0.1', () => announce(server))
}
process.stdin.on('end', () => process.kill(process.pid, 'SIGKILL')).resume()
