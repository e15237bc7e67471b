debs: [ruby, ruby-kubeclient]
files: {/app/main.rb: examples/ruby/main.rb}
entrypoint: [/usr/bin/ruby, /app/main.rb]
