# conda-forge's pyspark is the one package at hand that ships fabric8's jars.
prepare: |
  command -v javac >/dev/null && command -v micromamba >/dev/null || { echo "the Java example's image needs javac and micromamba on PATH" >&2; exit 1; }
  jars=$CTRLMESH_CACHE/fabric8
  if [[ ! -d $jars ]]; then
    micromamba create --quiet --yes --no-deps --prefix "$jars.conda" --override-channels --channel conda-forge pyspark=4.1.2 >&2
    mkdir -p "$jars.tmp"
    find "$jars.conda" -path '*/pyspark/jars/*' \( -name 'kubernetes-*' -o -name 'zjsonpatch-*' -o -name 'jackson-*' -o -name 'snakeyaml-*' \
      -o -name 'vertx-*' -o -name 'netty-*' -o -name 'slf4j-api-*' \) -exec cp {} "$jars.tmp" \;
    rm -rf "$jars.conda" && mv "$jars.tmp" "$jars"
  fi
  mkdir -p .build/java-operator
  cp "$jars"/*.jar .build/java-operator
  javac --release 17 -cp "$jars/*" -d .build/java-operator examples/java/NoteOperator.java
debs: [openjdk-17-jre-headless, dash]
links: {/bin/sh: dash}
files: {/app: .build/java-operator}
entrypoint: [/bin/sh, -c, 'exec /usr/lib/jvm/java-17-*/bin/java -XX:TieredStopAtLevel=1 -cp "/app:/app/*" NoteOperator']
