# The Ruby side of the tests. It finds the server in REDIS_URL.
require "sidekiq/api"

Redis.silence_deprecations = true if Redis.respond_to?(:silence_deprecations=)
Redis.sadd_returns_boolean = false if Redis.respond_to?(:sadd_returns_boolean=)

class Echo
  include Sidekiq::Worker
  sidekiq_options queue: "ruby"

  def perform(*args)
    Sidekiq.redis { |redis| redis.rpush("echoed", JSON.generate(args)) }
  end
end

class Fails
  include Sidekiq::Worker

  def perform(*) = raise(ArgumentError, "from Ruby")
end

# Python runs this one.
class Work
  include Sidekiq::Worker
end

# One round of the poller that every Sidekiq process runs.
def poll
  require "sidekiq/scheduled"
  Sidekiq::Scheduled::Enq.new.enqueue_jobs
end

# The status and body of a page of Sidekiq's Web UI.
def page(path)
  require "rack/mock"
  require "sidekiq/web"
  response = Rack::MockRequest.new(Sidekiq::Web).get(path, "rack.session" => {})
  [response.status, response.body.force_encoding("UTF-8")]
end

def active_job(name)
  require "active_job"
  require "active_support/all"
  ActiveJob::Base.queue_adapter = :sidekiq
  ActiveJob::Base.logger = Logger.new(nil)
  Object.const_set(name, Class.new(ActiveJob::Base))
end
