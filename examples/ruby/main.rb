# An ordinary operator on kubeclient: it counts the words of each Note. It elects no leader, and knows nothing of any mesh.
require 'kubeclient'
require 'socket'

ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount'.freeze
$stdout.sync = true

def reconcile(client, note)
  meta = note.metadata
  return if note.status&.observedGeneration == meta.generation

  status = { words: note.spec.text.split.size, observedGeneration: meta.generation, reconciledBy: Socket.gethostname }
  # kubeclient has no call for subresources.
  client.rest_client["namespaces/#{meta.namespace}/notes/#{meta.name}/status"]
        .patch({ status: status }.to_json, client.headers.merge('Content-Type' => 'application/merge-patch+json'))
end

client = Kubeclient::Client.new(
  "https://#{ENV.fetch('KUBERNETES_SERVICE_HOST')}:#{ENV.fetch('KUBERNETES_SERVICE_PORT')}/apis/ruby.example.com", 'v1',
  auth_options: { bearer_token_file: "#{ACCOUNT}/token" }, ssl_options: { ca_file: "#{ACCOUNT}/ca.crt" }
)
loop do
  notes = client.get_notes
  notes.each { |note| reconcile(client, note) }
  client.watch_notes(resource_version: notes.resourceVersion) do |event|
    break if event.type == 'ERROR'

    reconcile(client, event.object) unless event.type == 'DELETED'
  end
rescue Kubeclient::HttpError, RestClient::Exception, HTTP::Error => e
  puts "listing again after: #{e}"
  sleep 1
end
