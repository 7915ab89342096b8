version: v2
plugins:
  - local: node_modules/.bin/protoc-gen-ts_proto
    out: src/rpc/generated
    opt:
      - outputServices=grpc-js
      - esModuleInterop=true
      - outputJsonMethods=false
      - outputPartialMethods=false
      - stringEnums=true
      - enumsAsLiterals=true
      - unrecognizedEnum=false
      - annotateFilesWithVersion=false
      - importSuffix=.ts
      - exportCommonSymbols=false
