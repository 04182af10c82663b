# jobs.py and producer.py for Sidekiq. As a producer: ruby sidekiq.rb ACTION JOB AMOUNT
require "json"
require "set"
require "sidekiq"

Redis.silence_deprecations = true if defined?(Redis) && Redis.respond_to?(:silence_deprecations=)
Sidekiq.logger.level = Logger::WARN

TOTAL = Integer(ENV.fetch("BENCH_JOBS"))
REPORT_AT = Set[1, *(1..10).map { |tenth| TOTAL * tenth / 10 }]
WAITS = []
$done = 0

def now = Process.clock_gettime(Process::CLOCK_REALTIME)

def report(**fields)
  time = now
  cpu = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)
  line = JSON.generate({time: time, cpu: cpu, **fields})
  File.write(ENV.fetch("BENCH_REPORT"), line + "\n", mode: "a")
end

class Noop
  include Sidekiq::Worker

  def perform(number)
    done = ($done += 1)
    report(done: done) if REPORT_AT.include?(done)
  end
end

class Nap < Noop
  def perform(number)
    sleep 0.01
    super
  end
end

class Stamp < Noop
  def perform(due)
    WAITS << now - due
    report(waits: WAITS) if WAITS.size == TOTAL
  end
end

class Hold < Noop
  def perform(number)
    report(holder: Process.pid)
    sleep 3600
  end
end

def fill(job, count)
  (0...count.to_i).each_slice(1000) do |numbers|
    Sidekiq::Client.push_bulk("class" => job, "args" => numbers.zip)
  end
end

def timed(seconds, jobs_per_call)
  rates = [seconds / 10, seconds].map do |length|
    start, count = now, 0
    while now < start + length
      yield count
      count += jobs_per_call
    end
    count / (now - start)
  end
  report(rate: rates.last)
end

def single(job, seconds) = timed(seconds, 1) { |number| job.perform_async(number) }

def bulk(job, seconds) = timed(seconds, 10_000) { fill(job, 10_000) }

def trickle(job, count)
  count.to_i.times do
    sleep rand(0.005..0.015)
    job.perform_async(now)
  end
end

send(ARGV[0], Object.const_get(ARGV[1].capitalize), Float(ARGV[2])) if $PROGRAM_NAME == __FILE__
