<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tenuto</groupId>
  <artifactId>tour</artifactId>
  <version>0</version>
  <properties>
    <cadence.version>4.0.0</cadence.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>com.uber.cadence</groupId>
      <artifactId>cadence-client</artifactId>
      <version>${cadence.version}</version>
    </dependency>
  </dependencies>
</project>
