<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Only fetches the jars of the Cassandra server that the tests start. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>tenuto</groupId>
  <artifactId>cassandra-server</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <properties>
    <cassandra.version>5.0.9</cassandra.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.cassandra</groupId>
      <artifactId>cassandra-all</artifactId>
      <version>${cassandra.version}</version>
    </dependency>
  </dependencies>
</project>
